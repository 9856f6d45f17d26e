import os
from pathlib import Path

import pytest

from lmtool.runtime.errors import InputError
from lmtool.runtime.files import atomic
from lmtool.runtime.files.atomic import write_atomically
from lmtool.runtime.ime import UserMemory


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_what_is_not_a_regular_file_is_never_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        write_atomically(path, b"data")
    with pytest.raises(InputError, match="is not a file"):
        UserMemory(path)
    assert [file.is_fifo() for file in tmp_path.iterdir()] == [True]


def test_a_file_that_is_briefly_in_use_is_replaced_as_on_windows(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(13, "In use")] * 3, Path.replace

    def reluctantly(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", reluctantly)
    monkeypatch.setattr(atomic, "RETRIES", 1)
    with pytest.raises(PermissionError):
        write_atomically(tmp_path / "a", b"first")
    write_atomically(tmp_path / "a", b"second")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"second"]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "transcripts").touch(0o600)
    write_atomically(path, b"new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_every_byte_is_on_the_disk_before_the_old_file_goes(tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(b"old")
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda n: synced.append((os.fstat(n).st_size, path.read_bytes()))
    )
    write_atomically(path, b"newer")
    assert synced == [(5, b"old")]
