"""Reading the lines of a text file, plain or compressed, or of a pipe."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError

LONGEST_LINE = 1 << 24  # characters
COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")
SAVE_AS_UTF8 = "Save it as UTF-8."

_ADVICE = "Name its encoding with --encoding, such as gb18030, utf-16 or cp1252."
_UNDECODABLE = "\udcff"
# Some codecs, such as UTF-7, give halves of surrogate pairs with no error.
_NOT_TEXT = re.compile("[\ud800-\udfff]")
# Marking bad bytes, rather than raising while a buffer is decoded, lets us name their line.
codecs.register_error("lmtool-mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


def read_lines(path: Path, encoding: str = "utf-8", *, advice: str = _ADVICE) -> Iterator[str]:
    """Yield each line without its ending. A line over `LONGEST_LINE` characters is refused.

    `advice` ends the message about a wrong encoding, for files that --encoding does not cover.
    """
    return whole_lines(read_fragments(path, encoding, LONGEST_LINE + 1, advice=advice), path)


def whole_lines(fragments: Iterable[tuple[str, bool]], path: Path) -> Iterator[str]:
    """Join what `read_fragments` yields into lines, of at most `LONGEST_LINE` characters."""
    held: list[str] = []
    number, size = 1, 0
    for fragment, ended in fragments:
        held.append(fragment)
        size += len(fragment)
        if size > LONGEST_LINE:
            raise _too_long(path, number)
        if ended:
            yield "".join(held)
            held, number, size = [], number + 1, 0
    if held:
        yield "".join(held)


def read_whole(path: Path, most_bytes: int) -> str:
    """Return a plain UTF-8 file, such as one of settings, that has at most `most_bytes`."""
    with _explaining(path, "utf-8"), path.open("rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise InputError(f"{path} is over {most_bytes >> 20} MB. Check that it is the right file.")
    lines = list(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "lmtool-mark"))
    for number, line in enumerate(lines, 1):
        _check_decoded(line, path, "utf-8", number, 0, SAVE_AS_UTF8)
    return "".join(lines)


def arriving_lines(stream: io.BufferedReader, name: str, encoding: str) -> Iterator[list[str]]:
    """Yield the lines of a pipe without waiting for more, as many at a time as have arrived."""
    number, rest = 0, io.StringIO()
    with _explaining(name, encoding):
        characters = codecs.getincrementaldecoder(encoding)("lmtool-mark")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        while True:
            data = stream.read1(1 << 18)
            *lines, begun = decoder.decode(data, final=not data).split("\n")
            if lines:
                lines[0], rest = rest.getvalue() + lines[0], io.StringIO()
            rest.write(begun)
            if not data and rest.tell():
                lines.append(rest.getvalue())
            for line in lines:
                number += 1
                if len(line) > LONGEST_LINE:
                    raise _too_long(name, number)
                _check_decoded(line, name, encoding, number, 0, _ADVICE)
            if lines:
                yield [line.removeprefix("\ufeff") for line in lines]
            if rest.tell() > LONGEST_LINE:
                raise _too_long(name, number + 1)
            if not data:
                return


def read_fragments(
    path: Path,
    encoding: str,
    limit: int,
    *,
    advice: str = _ADVICE,
    progress: Callable[[int], None] = lambda done: None,
) -> Iterator[tuple[str, bool]]:
    """Yield (text, whether it ends its line), with at most `limit` characters at a time.

    `progress` is told now and then how many bytes of the file have been read.
    """
    number, column = 1, 0
    for fragment in _decode(path, encoding, limit, progress):
        _check_decoded(fragment, path, encoding, number, column, advice)
        ended = fragment.endswith("\n") or len(fragment) < limit
        # Files that were concatenated have a byte order mark in the middle too.
        yield fragment.removesuffix("\n").removeprefix("\ufeff"), ended
        number, column = (number + 1, 0) if ended else (number, column + len(fragment))


def _too_long(source: Path | str, number: int) -> InputError:
    return InputError(
        f"{source}, line {number}, is longer than {LONGEST_LINE:,} characters. "
        "Break it into shorter lines."
    )


def _check_decoded(
    fragment: str, source: Path | str, encoding: str, number: int, column: int, advice: str
) -> None:
    undecodable = not fragment.isascii() and _NOT_TEXT.search(fragment)
    if undecodable or ("\0" in fragment and _is_wide(fragment)):
        column += _NOT_TEXT.sub("\0", fragment).index("\0") + 1
        raise InputError(
            f"{source} is not {encoding} text: decoding failed at line {number}, column "
            f"{column}. {advice}"
        )


def _is_wide(fragment: str) -> bool:
    """Whether the NULs are those of UTF-16 or UTF-32, and not a stray control character."""
    return fragment.count("\0") >= max(2, len(fragment) / 4)


def _decode(
    path: Path, encoding: str, limit: int, progress: Callable[[int], None]
) -> Iterator[str]:
    from xopen import xopen

    with (
        _explaining(path, encoding),
        path.open("rb") as stored,
        xopen(stored, "rt", threads=0, encoding=encoding, errors="lmtool-mark") as file,
    ):
        unreported = 0
        while fragment := file.readline(limit):
            yield fragment
            unreported += len(fragment)
            if unreported > 1 << 18 and stored.seekable():
                progress(stored.tell())
                unreported = 0


@contextmanager
def _explaining(path: Path | str, encoding: str) -> Iterator[None]:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {encoding} is not a known text encoding. Try utf-8, gb18030 or utf-16."
        ) from None
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text: {error}. Name its encoding with --encoding, "
            "such as utf-8 or utf-16-le."
        ) from None
    except Exception as error:  # Each decompressor has an error class of its own.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        raise InputError(
            f"{path} is a damaged archive ({error}). Download or compress it again."
        ) from None
