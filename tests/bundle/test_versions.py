import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerasnames.bundle import versions
from kerasnames.bundle.versions import UNEXPORTED_PREFIX, find_versions, publish_version
from kerasnames.errors import InputError


def make_writer(text):
    return lambda staging_directory: (staging_directory / "content").write_text(text)


def read_contents(model_directory):
    return {
        number: (path / "content").read_text()
        for number, path in find_versions(model_directory).items()
    }


def test_publish_version_numbers_after_exported_and_unexported_versions(tmp_path):
    assert publish_version(tmp_path, make_writer("a")).name == "1"
    assert publish_version(tmp_path, make_writer("b"), UNEXPORTED_PREFIX).name == "unexported-2"
    assert publish_version(tmp_path, make_writer("c")).name == "3"
    assert read_contents(tmp_path) == {1: "a", 3: "c"}


def test_publish_version_uses_requested_number_only_if_free(tmp_path):
    assert publish_version(tmp_path, make_writer("a"), number=4).name == "4"
    assert publish_version(tmp_path, make_writer("b"), number=4).name == "5"
    assert read_contents(tmp_path) == {4: "a", 5: "b"}


def test_publish_version_skips_number_taken_by_file(tmp_path):
    (tmp_path / "1").write_text("notes")

    assert publish_version(tmp_path, make_writer("a")).name == "2"
    assert (tmp_path / "1").read_text() == "notes"


def test_publish_version_gives_concurrent_writers_distinct_numbers(tmp_path, monkeypatch):
    barrier = threading.Barrier(6)
    monkeypatch.setattr(versions, "_get_next_version_number", lambda model_directory: 1)

    def write(text):
        return publish_version(
            tmp_path,
            lambda staging_directory: (make_writer(text)(staging_directory), barrier.wait(30)),
        )

    with ThreadPoolExecutor(6) as pool:
        version_directories = list(pool.map(write, "abcdef"))

    assert [(path / "content").read_text() for path in version_directories] == list("abcdef")
    assert sorted(find_versions(tmp_path)) == [1, 2, 3, 4, 5, 6]


def test_publish_version_cleans_up_when_disk_is_full(tmp_path):
    def write(staging_directory):
        make_writer("partial")(staging_directory)
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=f"No space.*{tmp_path.name}'$"):
        publish_version(tmp_path, write)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_publish_version_removes_stale_staging_directory_of_killed_writer(tmp_path):
    script = (
        "import os, sys, pathlib; from kerasnames.bundle.versions import publish_version\n"
        "publish_version(pathlib.Path(sys.argv[1]), "
        "lambda path: ((path / 'content').write_text('partial'), os.kill(os.getpid(), 9)))"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -9
    [staging_directory] = tmp_path.iterdir()

    publish_version(tmp_path, make_writer("complete"))
    assert read_contents(tmp_path) == {1: "complete"}
    assert staging_directory.exists()

    os.utime(staging_directory, (0, 0))
    publish_version(tmp_path, make_writer("next"))
    assert not staging_directory.exists()


def test_publish_version_rejects_version_directory(tmp_path):
    (tmp_path / "assets.extra").mkdir()

    with pytest.raises(InputError, match="is one version"):
        publish_version(tmp_path, make_writer("a"))
