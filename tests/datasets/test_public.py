import functools
import gzip
import hashlib
import http.server
import io
import threading
import zipfile
from dataclasses import replace

import pytest

from kerasnames.datasets import builtin, public
from kerasnames.datasets.sources import describe_datasets, read_labelled
from kerasnames.errors import InputError

HELLO_GIT_CHECKSUM = "git:ce013625030ba8dba906f756967f9e9ca394464a"  # git hash-object of "hello\n"


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def serve_dataset(tmp_path, monkeypatch, write_file):
    """Point every public dataset at a loopback HTTP server.

    Yields a function that publishes `files` (content by file name) as the dataset `name`, and
    returns the server's request log. Its `checksums` override the files' SHA-256.
    """
    request_paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            request_paths.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        base_url = f"http://127.0.0.1:{server.server_port}"
        datasets = {
            name: replace(dataset, base_url=base_url)
            for name, dataset in public.PUBLIC_DATASETS.items()
        }
        monkeypatch.setattr(public, "PUBLIC_DATASETS", datasets)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("KERASNAMES_DATA")

        def serve_dataset(name, files, **checksums):
            default_checksums = {
                file_name: compute_sha256(content) for file_name, content in files.items()
            }
            datasets[name] = replace(datasets[name], checksums=default_checksums | checksums)
            for file_name, content in files.items():
                write_file(content, f"site/{file_name}")
            return request_paths

        yield serve_dataset
        server.shutdown()


@pytest.mark.parametrize("checksum", [compute_sha256(b"hello\n"), HELLO_GIT_CHECKSUM])
def test_fetch_downloads_again_only_if_cached_file_is_corrupt(serve_dataset, checksum):
    request_paths = serve_dataset("nana-dev", {"src": b"hello\n", "tgt": b"Greek\n"}, src=checksum)
    for _ in range(2):
        rows = read_labelled("nana-dev")
    assert (rows.names, rows.labels, rows.source) == (["hello"], ["Greek"], "nana-dev")
    assert "Kyubyong Park" in rows.credit and request_paths == ["/src", "/tgt"]
    assert {entry["name"] for entry in describe_datasets() if entry["status"] == "on disk"} == {
        "nana-dev"
    }

    public.get_file_paths("nana-dev")[0].write_text("changed\n")
    assert read_labelled("nana-dev").names == ["hello"] and request_paths[2:] == ["/src"]


@pytest.mark.parametrize("checksum", [compute_sha256(b"other"), HELLO_GIT_CHECKSUM])
def test_fetch_deletes_download_with_wrong_checksum(serve_dataset, tmp_path, checksum):
    serve_dataset("name2lang", {"pairs": b"Ng, Chinese\n"}, pairs=checksum)
    with pytest.raises(InputError, match="does not match its checksum"):
        read_labelled("name2lang")
    assert not list((tmp_path / "cache/name2lang").iterdir())


@pytest.mark.parametrize("is_terminal", [True, False])
def test_fetch_shows_progress_only_on_terminal(serve_dataset, monkeypatch, capsys, is_terminal):
    serve_dataset("name2lang", {"pairs": b"Ng, Chinese\n"})
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    public.fetch_files("name2lang")
    stderr = capsys.readouterr().err
    assert "Fetching name2lang" in stderr if is_terminal else stderr == ""


def test_download_error_suggests_local_data_directory(serve_dataset):
    with pytest.raises(InputError, match=r"Could not download .*404.*KERASNAMES_DATA"):
        read_labelled("surnames18")


def test_first_names_dataset_is_read_from_zip_archive(serve_dataset):
    zip_buffer = io.BytesIO()
    with zipfile.ZipFile(zip_buffer, "w") as archive:
        archive.writestr("names/female.txt", "Ada\n")
        archive.writestr("names/male.txt", "Al\n")
    serve_dataset("first-names", {"names.zip": zip_buffer.getvalue()})
    rows = read_labelled("first-names")
    assert (rows.names, rows.labels) == (["Ada", "Al"], ["female", "male"])


def test_ssa_dataset_sums_births_and_verifies_totals(serve_dataset, monkeypatch):
    serve_dataset("ssa", {"yob1.txt": b"Al,M,5\r\nAda,F,7\r\n", "yob2.txt": b"Al,M,6\r\n"})
    with pytest.raises(InputError, match="checksum"):
        read_labelled("ssa")
    monkeypatch.setattr(public, "SSA_TOTALS_HASH", compute_sha256(b"Ada,F,7\nAl,M,11"))
    assert read_labelled("ssa").weights.tolist() == [7, 11]


def test_local_data_directory_replaces_download(write_file):
    write_file(gzip.compress(b"name\nDoe, Jane\n"), "public/nana/test.src.gz")
    with pytest.raises(InputError, match=r"test\.tgt.*KERASNAMES_DATA"):
        read_labelled("nana-test")
    write_file("Greek\nIrish\n", "public/nana/test.tgt")
    assert read_labelled("nana-test").names == ["name", "Doe, Jane"]


def test_built_in_and_public_dataset_names_are_disjoint():
    assert not set(builtin.BUILT_IN_DATASETS) & set(public.PUBLIC_DATASETS)
