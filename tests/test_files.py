import errno

import pytest

from kerasnames.files import write_atomically, write_text


def test_write_text_error_names_destination_path(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        write_text(tmp_path / "absent" / "report.html", "text")

    assert raised.value.filename == str(tmp_path / "absent" / "report.html")


@pytest.mark.parametrize(
    ("error_number", "expects_filename"), [(errno.ENOSPC, True), (errno.EIO, False)]
)
def test_write_atomically_keeps_old_file_and_names_it_only_if_disk_is_full(
    tmp_path, error_number, expects_filename
):
    path = tmp_path / "labelled.csv"
    path.write_text("old")

    with pytest.raises(OSError) as raised, write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError(error_number, "failed")

    assert raised.value.filename == (str(path) if expects_filename else None)
    assert [file_path.read_text() for file_path in tmp_path.iterdir()] == ["old"]
