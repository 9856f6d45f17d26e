"""The texts of a corpus that has fields: JSON Lines, CSV, TSV and Parquet."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from ..files.lines import COMPRESSED_SUFFIXES, LONGEST_LINE
from .characters import HAN, compiled
from .settings import ReadingSettings

if TYPE_CHECKING:
    import _csv

Row = Sequence[str]

_SAMPLED_ROWS = 500
_ADVICE = "Name the field with --text-field NAME, the setting text_field."
_UNSPACED = f"{HAN}\u3041-\u30fa\u0e01-\u0edf"
_WORD = rf"[{_UNSPACED}]{{1,2}}|(?<!\S)[\"'“(]?[^\W\d_]+(?![\w@/])"
_ROW_ID = r"(?a)(?=\S*\d)[A-Za-z][\w./-]{3,}"  # LJ001-0001, wavs/17.wav
_WORDS_OF_PROSE = 2.5  # A column of names has fewer, on average.


class ColumnError(InputError):
    """A table in which no column is plainly the text."""


def read_json_lines(lines: Iterable[str], field: str, path: Path) -> Iterator[str]:
    """Yield the text of each line's record, or records. One whose field is null has none."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            parsed = json.loads(line)
        except (ValueError, RecursionError) as error:
            advice = "For plain text, give --format text."
            if line.strip() in ("[", "{", "[{"):
                advice = f"To convert indented JSON, run: python -m json.tool --compact {path}"
            raise InputError(
                f"{path}, line {number}, is not JSON ({getattr(error, 'msg', error)}). "
                f"JSON Lines has one whole object on each line. {advice}"
            ) from None
        for record in parsed if isinstance(parsed, list) else [parsed]:
            text = record
            if isinstance(record, dict):
                if field not in record and (place := _named(list(record), field)) is not None:
                    field = list(record)[place]
                if (text := record.get(field, False)) is None:
                    continue
            if isinstance(text, list) and all(isinstance(turn, str) for turn in text):
                text = _as_text(text)
            if not isinstance(text, str):
                found = f" It has: {', '.join(record):.200}." if isinstance(record, dict) else ""
                raise InputError(
                    f'{path}, line {number}, has no text in a field "{field}".{found} {_ADVICE}'
                )
            # JSON can hold half of a surrogate pair, which UTF-8 cannot.
            yield text.encode(errors="ignore").decode()


def read_table(
    lines: Iterator[str], field: str, path: Path, skip: Callable[[str], None], *, tabs: bool
) -> tuple[str, Iterator[str]]:
    """Return the name of the text's column in a CSV or TSV file, and its cells.

    `skip` is given each row that is too short to have that column.
    """
    csv.field_size_limit(LONGEST_LINE)
    sample = list(islice(lines, _SAMPLED_ROWS))
    if sample and compiled(r'"?sep=."?').fullmatch(sample[0]):  # Excel's hint
        sample[0] = ""
    delimiter = "\t" if tabs and any("\t" in line for line in sample) else _delimiter(sample, field)
    # Most tab-separated corpora never quote, so that a quote in one is plain text.
    quotes = delimiter not in "\t|" or _is_quoted(sample, delimiter)
    start = _parse(sample, delimiter, quotes=quotes)
    top, width = _top(start, field)
    column, name, has_header = _choose_column(start[top:], width, field, path)
    header = start[top] if has_header else None

    def cells() -> Iterator[str]:
        reader = _reader(chain(sample, lines), delimiter, quotes=quotes, columns=width > 1)
        joint = delimiter + " " * reader.dialect.skipinitialspace
        try:
            for row in islice(filter(_is_filled, reader), top, None):
                if row == header:
                    continue
                if len(row) <= column:
                    skip("".join(row))
                elif not _is_filled(row[width:]):
                    yield row[column]
                elif column == width - 1:  # Text in the last column often goes unquoted.
                    yield joint.join(row[column:])
                else:
                    raise csv.Error(f"it has {len(row)} columns, not {width}")
        except csv.Error as error:
            raise InputError(
                f"{path}, line {reader.line_num}, is no row of this table: {error}. Mend the "
                "quotes there or just above, or give --format text to read each line whole."
            ) from None

    return name, cells()


def is_table(sample: Sequence[str], field: str, *, tabs: bool) -> bool:
    """Whether the lines of a file that is not named as a table are one all the same."""
    delimiter = "\t" if tabs else _delimiter(sample[:_SAMPLED_ROWS], field)
    if not any(delimiter in line for line in sample[:5]):
        return False
    quotes = delimiter not in "\t|" or _is_quoted(sample, delimiter)
    rows = _parse(sample[:_SAMPLED_ROWS], delimiter, quotes=quotes)
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    if _named(rows[0], field) is not None:
        return sum(len(row) >= len(rows[0]) for row in rows) >= 0.8 * len(rows)
    ids = {row[0] for row in rows if len(row) > 1 and compiled(_ROW_ID).fullmatch(row[0])}
    if not tabs and len(ids) >= max(3, 0.95 * len(rows)):
        return True
    is_regular = sum(len(row) == len(rows[0]) and bool(row[0]) for row in rows) >= 0.95 * len(rows)
    return tabs and is_regular and len(_text_columns(rows, len(rows[0]))) == 1


def read_parquet(
    path: Path, field: str, progress: Callable[[int], None]
) -> tuple[str, Iterator[str]]:
    """Return the name of the text's column, and its cells."""
    try:
        import pyarrow as arrow
        from pyarrow.parquet import ParquetFile
    except ModuleNotFoundError:
        raise InputError(f"{path} is Parquet, which needs: pip install pyarrow") from None

    def damaged(error: Exception) -> InputError:
        advice = "Unpack it." if path.suffix in COMPRESSED_SUFFIXES else "Download it again."
        return InputError(f"{path} is not a whole Parquet file ({error}). {advice}")

    def holds_text(kind: "arrow.DataType") -> bool:
        while hasattr(kind, "value_type"):  # a list, or a dictionary of values
            kind = kind.value_type
        return "string" in str(kind).partition("<")[0]

    try:
        file = ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        names, kinds = file.schema_arrow.names, file.schema_arrow.types
        column = _named(names, field)
        if field.isdecimal() and 0 < int(field) <= len(names):
            column = int(field) - 1
        if column is None:
            # Other columns are not read: they may be large, as audio is, or hard to convert.
            texts = [name for name, kind in zip(names, kinds, strict=True) if holds_text(kind)]
            batches = file.iter_batches(_SAMPLED_ROWS, columns=texts, use_threads=False)
            records = [record for batch in islice(batches, 1) for record in batch.to_pylist()]
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise damaged(error) from None
    if column is None:
        rows = [[_as_text(record.get(name)) for name in names] for record in records]
        column = _only_text_column(names, rows, field, path)
    name, kind = names[column], kinds[column]
    if not (holds_text(kind) or str(kind).endswith("binary")):
        raise ColumnError(
            f'{path} has no text in its column "{name}", which holds {kind!s:.100}. Its columns '
            f"are: {', '.join(names):.300}. Name one with --text-field NAME."
        )

    def cells() -> Iterator[str]:
        done, size = 0, path.stat().st_size
        try:
            with file:
                for batch in file.iter_batches(1024, columns=[name], use_threads=False):
                    yield from map(_as_text, batch.column(0).to_pylist())
                    done += len(batch)
                    progress(size * done // file.metadata.num_rows)
        except (arrow.ArrowException, OSError, ValueError) as error:
            raise damaged(error) from None

    return name, cells()


def _as_text(cell: object) -> str:
    """A list of strings, such as the turns of a dialogue, is a text of as many lines."""
    if isinstance(cell, list):
        return "\n\n".join(map(_as_text, cell))
    if isinstance(cell, bytes):  # Some writers do not mark their strings as such.
        return cell.decode()
    return cell if isinstance(cell, str) else ""


def _reader(
    lines: Iterable[str], delimiter: str, *, quotes: bool, columns: bool | None = None
) -> "_csv.Reader":
    """`columns` says whether there are several, once that is known."""
    lines = iter(lines)
    first = next(lines, "")
    # A space after each delimiter, as in: id, "text"
    is_spaced = 0 < first.count(delimiter) == first.count(f"{delimiter} ")
    return csv.reader(
        (line + "\n" for line in chain([first], lines)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=is_spaced and columns is not False,
        strict=bool(columns),
    )


def _parse(lines: Iterable[str], delimiter: str, *, quotes: bool = True) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):  # Reading the whole file names the line.
        rows.extend(filter(_is_filled, _reader(lines, delimiter, quotes=quotes)))
    return rows


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row))


def _delimiter(sample: Sequence[str], field: str) -> str:
    """Choose the sign that sets the field's name apart, or else gives the most regular rows."""

    def merit(delimiter: str) -> tuple[bool, float]:
        rows = _parse(sample, delimiter)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        names_field = any(len(row) > 1 and _named(row, field) is not None for row in rows[:10])
        share = max(widths.values(), default=0) / max(len(rows), 1)
        return names_field, round(share, 1) if share > 0.5 else float(delimiter == ",") / 2

    return max("\t|;,", key=merit)


def _is_quoted(sample: Sequence[str], delimiter: str) -> bool:
    """Whether cells are quoted as a spreadsheet quotes them."""
    text = "\n".join(sample).replace(delimiter, "\t")
    cells = compiled(r'(?<![^\t\n])"((?:[^"]|"")*+)("(?![^\t\n])|\Z)?').findall(text)
    if cells and len(sample) >= _SAMPLED_ROWS and text.endswith(cells[-1][0]):
        del cells[-1]  # The sample ends within it.
    spans_rows = any("\t" in inside and "\n" in inside for inside, _ in cells)
    return bool(cells) and all(closed for _, closed in cells) and not spans_rows


def _top(rows: Sequence[Row], field: str) -> tuple[int, int]:
    """Return the number of the table's first row, below any title, and the table's width."""
    if not rows:
        return 0, 1
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    for number, row in enumerate(rows[:10]):
        above = max(filled[:number], default=0)
        is_top = above < 2 or (filled[number] > above and _is_header(row))
        if is_top and _named(row, field) is not None:
            return number, len(row)
    usual = Counter(filled).most_common(1)[0][0]
    top = next(number for number, count in enumerate(filled) if count >= min(usual, 2))
    headers = [usual > 1 and _is_header(row) for row in rows[top:]]
    if headers[:2] == [True, True] and not any(headers[2:]):
        top += 1  # The upper of two rows names groups of columns.
    is_one_column = filled[0] == 1 and compiled(r"\w+").fullmatch(rows[0][0]) and top == 1
    if is_one_column and not _is_header(rows[1]) and len(rows[0]) == 1:
        return 0, 1
    if _is_header(rows[top]):
        return top, len(rows[top])
    # With no header, the rows' commas may be those of the text in their last column.
    widths = sorted(map(len, rows))
    narrow = widths[len(widths) // 5]
    return (0, 1) if narrow == 1 else (top, min(narrow, len(rows[top])))


def _named(header: Row, field: str) -> int | None:
    if field.isdigit():  # A column's number.
        return None
    if field in header:
        return header.index(field)
    names = [name.strip().casefold() for name in header]
    return names.index(field.casefold()) if field.casefold() in names else None


def _is_header(row: Row) -> bool:
    name = rf"[{HAN}]{{1,4}}|[^\W\d{HAN}][^\s.!?]{{0,30}}(?: [\w()]+)?|#|Unnamed: \d+|"
    return all(compiled(name).fullmatch(cell.strip()) for cell in row)


def _choose_column(
    rows: Sequence[Row], width: int, field: str, path: Path
) -> tuple[int, str, bool]:
    """Return the text's column, its name, and whether the first of `rows` is a header."""
    if not rows:
        return 0, "1", False
    if (column := _named(rows[0], field)) is not None:
        return column, rows[0][column].strip(), True
    has_header = _is_header(rows[0]) and (width > 1 or " " not in rows[0][0].strip())
    numbers = [str(number) for number in range(1, width + 1)]
    names = [name.strip() for name in rows[0]] if has_header else numbers
    if field in numbers:
        column = numbers.index(field)
    else:
        column = _only_text_column(names, rows[has_header:], field, path)
    return column, names[column], has_header


def _only_text_column(names: Row, rows: Sequence[Row], field: str, path: Path) -> int:
    found = _text_columns(rows, len(names)) if field == ReadingSettings.text_field else []
    if len(found) != 1:
        raise ColumnError(
            f'{path} has no column "{field}", and no other is plainly its text. Its columns are: '
            f"{', '.join(names):.300}. Name one with --text-field NAME, or give --format text "
            "to read each line whole."
        )
    return found[0]


def _text_columns(rows: Sequence[Row], width: int) -> list[int]:
    """Return the columns of prose or, if there are none, those of words."""
    words, variety = [], []
    for column in range(width):
        cells = [row[column][:200] for row in rows if len(row) > column and row[column].strip()]
        count = sum(len(compiled(_WORD).findall(cell)) for cell in cells)
        words.append(count / max(len(cells), len(rows) / 2, 1))
        variety.append(len(set(cells)) / max(len(cells), 1) if width > 1 else 1)
    prose = [column for column in range(width) if words[column] >= _WORDS_OF_PROSE]
    short = [column for column in range(width) if words[column] >= 0.8 and variety[column] >= 0.5]
    # Labels and names repeat, even those of several words.
    return [column for column in prose if variety[column] > 0.2] or prose or short
