"""Writing a file so that a crash or a full disk leaves the old one whole."""

import errno
import glob
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Windows will not replace a file while an export or a virus scanner is reading it.
RETRIES = 50 if os.name == "nt" else 0


def write_atomically(path: Path, data: bytes, *, mode: int = 0o666) -> None:
    """Replace `path` with `data` in one step. `mode` is narrowed by the umask and the old file."""
    with replacing(path, mode=mode) as file:
        file.write(data)


@contextmanager
def replacing(path: Path, *, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Give a file to write, which replaces `path` in one step if the block ends well."""
    path = path.resolve()  # Replace what a link points at, not the link.
    if path.is_file():
        mode &= path.stat().st_mode | 0o600  # What was private stays so.
    elif path.exists():  # Renaming would destroy a device or a pipe.
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _rename(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_leftovers(folder: Path, name: str | None = None) -> None:
    """Delete what a crash left half written: of the file `name`, or of any in the folder."""
    for leftover in folder.glob(f".{glob.escape(name) if name else '*'}.*.partial"):
        leftover.unlink(missing_ok=True)


def _rename(partial: Path, path: Path) -> None:
    for _ in range(RETRIES):
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(0.05)
    partial.replace(path)
