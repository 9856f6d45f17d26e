"""Importing lists of words: plain ones, and the text dictionaries of Rime and libime."""

import codecs
import csv
import re
import unicodedata
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from ..errors import InputError
from ..files.lines import read_lines
from ..model import LanguageModel
from ..text.characters import drop_control, fold_apostrophes, has_han
from .memory import UserMemory, fold
from .user_file import LONGEST_TEXT, MOST_IMPORTED, Entry

RIME_COLUMNS = ["text", "code", "weight"]
_ADVICE = 'Name its encoding, as in encoding="gb18030". Export a binary dictionary as text.'
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?%?")
# jieba's parts of speech, but those that are also syllables.
_TAG = re.compile("[bcdfghijklmnpqrstuvxyz][dgjlnqrstvz]?|[ae][dg]|nrfg|nrt|eng")
# What the columns are usually called, and the last row of a spreadsheet.
_HEADINGS = {"word", "words", "text", "term", "phrase", "词", "词语", "词条", "词汇", "单词"}
_COLUMN_NAMES = {
    **dict.fromkeys([*_HEADINGS, "name", "名称", "姓名"], "text"),
    **dict.fromkeys(["pinyin", "py", "code", "reading", "pronunciation"], "code"),
    **dict.fromkeys(["拼音", "汉语拼音", "全拼", "编码", "读音", "注音"], "code"),
    **dict.fromkeys(["weight", "count", "frequency", "freq"], "weight"),
    **dict.fromkeys(["词频", "权重", "频率", "频次", "次数"], "weight"),
    **dict.fromkeys(["no", "no.", "id", "rank", "序号", "编号"], "row number"),
}
_TOTALS = {"total", "sum", "合计", "总计"}
_TITLE = re.compile(r".*[:：]|【.*】|==.*==")
_IGNORED = re.compile(r'[\s,;"]*$|#|```|sep=|(?:={3,}|-{4,})\s*$')
_CODE = re.compile("[a-z ]*")
_JSON = re.compile(r'\s*(\[\s*(["\'{\[\]]|$)|\{\s*("|$))')
_ROW_NUMBER = re.compile(r"\d+\s*[,.;)，、．）](?!\d)|\d+\s+[^\x00-\u2e7f]|\d{1,4}$")
_BETWEEN_WORDS = re.compile(r"[\s,;|/，；、]+")
FEWEST_RANKED = 10  # lines whose falling numbers show that they are counts
# So many lines, at least and at most, show that the line above them is a title.
FEWEST_ALIKE, MOST_COMPARED = 3, 20
MOST_TITLES = 4  # lines above the row that names the columns
Line = tuple[int, str]  # a line's number and text
Row = tuple[int, str, str, float]  # a line's number, text, pinyin and weight


def import_words(
    memory: UserMemory, lm: LanguageModel, path: str | PathLike[str], encoding: str = "utf-8"
) -> int:
    """Put the words of a file in `memory`, in one save, and return how many there are.

    A Chinese word that comes without its pinyin gets the likely readings that `lm` knows.
    """
    from .pinyin.tables import tables_of

    if not isinstance(path, str | PathLike):
        raise InputError(f"Expected the path of a list of words, not {path!r:.60}.")
    path = Path(path).expanduser()
    words, skipped = [], []
    for number, text, pinyin, weight in _rows(path, encoding):
        entry = Entry(text, plain_pinyin(pinyin), "", 0, True)
        if entry.is_valid() and _CODE.fullmatch(entry.pinyin) and _is_one_word(entry):
            words.append((weight, entry))
        else:
            skipped.append(number)
        if len(words) > MOST_IMPORTED:
            raise InputError(f"{path} has over {MOST_IMPORTED:,} words. Import a shorter list.")
    if len(words) > 2 and words[-1][1].text.lower() in _TOTALS:
        *others, total = (weight for weight, _ in words)
        if total >= sum(others) > 0:
            words.pop()
    if not words and not skipped:
        raise InputError(f"{path} has no words. For a Rime dictionary, import the tables it names.")
    if skipped:
        trouble = (
            f"{len(skipped):,} lines of {path} are not one word of up to {LONGEST_TEXT} "
            f"characters, followed by its pinyin, if any. The first is line {skipped[0]}."
        )
        if len(skipped) > len(words):
            raise InputError(f"{trouble} Nothing was imported.")
        warnings.warn(f"{trouble} They were left out.", stacklevel=3)

    entries = []
    for _, entry in sorted(words, key=lambda pair: -pair[0]):
        found = []
        if " " not in entry.pinyin and "readings" in lm.file and has_han(entry.text):
            readings = tables_of(lm).readings
            if entry.pinyin:
                found = readings.spelled(entry.text, entry.pinyin)
            else:
                found = readings.of_word(entry.text, likely=True)
        entries += [Entry(entry.text, own, "", 0, True) for own in found] or [entry]
    memory.add_imported(entries)
    return len({entry.text for entry in entries})


def _is_one_word(entry: Entry) -> bool:
    """Whether a text is neither a row's number nor several words. Pinyin vouches for a saying."""
    if _ROW_NUMBER.match(entry.text):
        return False
    parts = _BETWEEN_WORDS.split(entry.text)
    if entry.pinyin or len(parts) == 1:
        return True
    return sum(map(has_han, parts)) < 2 and not re.search("[|，；、]", entry.text)


def _rows(path: Path, encoding: str) -> Iterator[Row]:
    """Yield the rows. A line that cannot be read has no text."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                encoding = "utf-16"
    all_lines = enumerate(read_lines(path, encoding, advice=_ADVICE), 1)
    columns, separator, lines = _read_header(path, all_lines)
    numbered: list[Row] = []  # as `iPhone 15`, with the number taken for a count
    whole: list[Row] = []  # the same lines, with the number as part of the word
    has_counts, plain = False, 0  # whether other lines have counts, and how many have none
    for number, line in lines:
        if separator and line.count('"') % 2:  # a part of a cell that has a line break
            yield number, "", "", 0.0
        elif fields := _cells(line, separator) if separator else _fields(line):
            text, pinyin, weight = _in_columns(fields, columns)
            # In `apple, pear`, the second is another word. Rime's codes come after a tab.
            is_several = pinyin and text.isascii() and not separator and "\t" not in line
            yield number, "" if is_several else text, pinyin, weight
        else:
            quoted = re.fullmatch('"([^"]+)"', line.strip())
            parts = (quoted[1] if quoted else line).split()
            row = number, *_spaced(" ".join(parts))
            if len(parts) != 2 or has_han(line) or not _NUMBER.fullmatch(parts[1]):
                numbers = [bool(_NUMBER.fullmatch(part)) for part in parts]
                is_counted = [row[1]] == parts[:1] and any(numbers) and not numbers[0]
                has_counts, plain = has_counts or is_counted, plain + (not is_counted)
                yield row
            elif quoted:
                yield number, _word(" ".join(parts)), "", 0.0
            else:
                numbered.append(row)
                whole.append((number, _word(" ".join(parts)), "", 0.0))
                if len(numbered) > MOST_IMPORTED:
                    break
    counts = [row[3] for row in numbered]
    if has_counts or (len(counts) >= FEWEST_RANKED and counts == sorted(counts, reverse=True)):
        yield from numbered
    elif len(whole) > 4 * plain:
        raise InputError(
            f"Line {whole[0][0]} of {path}, {whole[0][1]!r:.60}, may be a name or a word and its "
            "count. Put double quotes around each name, or a tab or a comma before each count."
        )
    else:
        yield from whole


def _read_header(path: Path, all_lines: Iterator[Line]) -> tuple[list[str], str, Iterator[Line]]:
    """Read what stands above the words: Rime's YAML, a title, or a row that names the columns.

    Returns the columns, the sign between them if a row named them, and the lines of the words.
    """
    top = list(islice(all_lines, MOST_COMPARED))
    lines = (line for line in chain(top, all_lines) if not _IGNORED.match(line[1]))
    opening = list(islice(lines, MOST_COMPARED))
    number, first = opening[0] if opening else (0, "")
    if _JSON.match(first):
        raise InputError(f"Line {number} of {path} begins JSON. Put one word on each line.")
    if re.match(r"---\s*$|name:\s", first):
        lines_after = chain(opening[1:], lines)
        return _rime_columns(path, lines_after), "", lines_after
    if titles := _count_titles(opening, any(line.startswith("#") for _, line in top)):
        warnings.warn(
            f"Line {number} of {path}, {first.strip()!r:.60}, seems to begin a title or a heading, "
            "which was left out. If it is a word, add it with add_word.",
            stacklevel=5,
        )
        del opening[:titles]
    if not opening or not _is_heading(heading := opening[0][1]):
        return RIME_COLUMNS, "", chain(opening, lines)
    separator, columns = _columns(heading)
    return columns or RIME_COLUMNS, separator, chain(opening[1:], lines)


def _columns(heading: str) -> tuple[str, list[str]]:
    """Return the sign between the names in a row, and what each column holds, where that shows."""
    found = re.search("\t", heading.strip()) or re.search("[,;，；]", heading)
    if not found:
        return "", []
    columns: list[str] = []
    for name in _cells(heading, found[0]):
        column = _COLUMN_NAMES.get(name.strip().lower(), "")
        columns.append("" if column in columns else column)
    return found[0], columns


def _names_several(line: str) -> bool:
    """Whether a row names the words' column, and another, in usual ways."""
    columns = set(_columns(line)[1]) - {""}
    return "text" in columns and len(columns) > 1


def _is_heading(line: str) -> bool:
    """Whether a line names the columns in a usual way."""
    separator = _columns(line)[0]
    cells = _cells(line, separator) if separator else []
    name, *others = [cell.strip().lower() for cell in cells or line.replace('"', "").split()]
    if name not in _HEADINGS or any(_NUMBER.fullmatch(o) or _is_reading(o, name) for o in others):
        return _names_several(line)
    # `词语 拼音` is a heading, but `Word Perfect` is a name.
    return bool(cells) or all(has_han(other) or other in _COLUMN_NAMES for other in others)


def _count_titles(lines: list[Line], has_comments: bool) -> int:
    """Return how many lines stand above the words, and above any usual heading."""
    for place, (_, line) in enumerate(lines[: MOST_TITLES + 1]):
        if _names_several(line):
            return place
    if len(lines) < 2 or _is_heading(lines[0][1]):
        return 0
    (number, first), *below = lines
    if _has_columns(first):
        return int(_is_above_counts(lines))
    if _is_above_counts(below):
        return 2
    if _TITLE.fullmatch(first.strip()) or (_fields(below[0][1]) and _is_heading(below[0][1])):
        return 1
    # In a file with comments, a gap only divides groups of words.
    is_above_gap = not has_comments and number + 1 < below[0][0] == below[-1][0] - len(below) + 1
    is_above_table = all(_has_columns(line) for _, line in below)
    return int(len(below) >= FEWEST_ALIKE and (is_above_gap or is_above_table))


def _is_above_counts(lines: list[Line]) -> bool:
    """Whether the first line has letters where all the others have a count, as `Product,Sales`."""
    names, *rows = [[field.strip() for field in _fields(line)] for _, line in lines]
    if not (names and names[0].isascii() and names[1]) or any(map(_NUMBER.fullmatch, names[1:])):
        return False
    return len(rows) > 1 and all(row and _NUMBER.fullmatch(row[1]) for row in rows)


def _has_columns(line: str) -> bool:
    """Whether a line has more than its word, such as pinyin or a count."""
    if fields := _fields(line):
        return any(field.strip() for field in fields[1:])
    return has_han(line) and any(_spaced(line)[1:])


def _cells(line: str, separator: str) -> list[str]:
    """Return the cells of a row that a spreadsheet wrote, or none if it has only one."""
    line = line[: csv.field_size_limit()].replace("\u00a0", " ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return cells if len(cells) > 1 else []


def _fields(line: str) -> list[str]:
    """Return the columns of a line with no heading above it, or none if only spaces divide it."""
    if "\t" in line.strip():
        return line.split("\t")
    # After a Chinese comma, a capital begins another word and not pinyin, as in `乙腈，PCR`.
    comma = re.search("[,;]|[，；](?=[^A-Z])", line)
    if (
        comma
        and fold(unicodedata.normalize("NFKC", line[comma.end() :].replace('"', ""))).isascii()
    ):
        return line.replace('"', "").replace("\u00a0", " ").split(comma[0])
    return []


def _rime_columns(path: Path, lines: Iterator[Line]) -> list[str]:
    """Read the YAML that begins a Rime dictionary, and return the columns that it names."""
    header: list[str] = []
    for _, line in lines:
        if line.strip() == "...":
            named = re.search(r"^columns:(.*?)(?=^\w|\Z)", "\n".join(header), re.M | re.S)
            return re.findall(r"\w+", named[1]) if named else RIME_COLUMNS
        header.append(line.partition("#")[0])
    raise InputError(f'{path} begins as a Rime dictionary, but no line "..." ends its header.')


def _in_columns(fields: list[str], columns: list[str]) -> tuple[str, str, float]:
    fields = [field.strip() for field in fields]
    if len(fields) == 3 and fields[2].startswith("c="):  # a snapshot of Rime's user dictionary
        columns = ["code", "text"]
    elif columns[:2] == RIME_COLUMNS[:2] and _NUMBER.fullmatch(fields[1]):
        columns = ["text", "weight"]
    row = dict(zip(columns, fields, strict=False))
    text = _word(row.get("text", ""))
    # A column of an unknown name may hold anything, such as meanings, so its cell must show what.
    for column, cell in zip(columns, fields, strict=False):
        if not column and _NUMBER.fullmatch(cell):
            row.setdefault("weight", cell)
        elif not column and _is_reading(cell, text):
            row.setdefault("code", cell)
    return text, row.get("code", ""), _weight(row.get("weight", ""))


def _is_reading(cell: str, text: str) -> bool:
    """Whether a cell has a syllable of pinyin for each character of a Chinese word."""
    entry = Entry(text, plain_pinyin(cell))
    return has_han(text) and entry.code.endswith(" ") and entry.is_regular


def _spaced(line: str) -> tuple[str, str, float]:
    """Read `text pin'yin cost` as libime writes it, `text count tag` as jieba does, or less."""
    fields, weight = line.split(), 0.0
    is_chinese = has_han(line)
    has_count, is_tag = len(fields) == 3 and fields[1].isdecimal(), _TAG.fullmatch(fields[-1])
    if (has_count and (is_chinese or is_tag)) or (len(fields) == 2 and is_chinese and is_tag):
        fields.pop()
    if len(fields) > 1 and _NUMBER.fullmatch(fields[-1]):
        has_code = len(fields) == 3 and not fields[0].isascii() and fields[1].islower()
        if is_chinese or has_code or len(fields) == 2 or "'" in fields[-2]:
            weight = _weight(fields.pop())
            is_chinese = len(fields) > 1
    if len(fields) == 2 and fields[0].isascii() and "'" in fields[0] and is_chinese:
        fields.reverse()  # Sogou's order
    if is_chinese and not has_han("".join(fields[1:])):
        return _word(fields[0]), " ".join(fields[1:]), weight
    return _word(" ".join(fields)), "", weight


def _word(text: str) -> str:
    if text.isascii():
        return text
    return fold_apostrophes(drop_control(text) if has_han(text) else text)


def _weight(text: str) -> float:
    if "," in text or " " in text:  # as in 1,234, 1 234 or 0,5
        text = re.sub(r"[, ](?=\d{3}\b)", "", text).replace(",", ".")
    return float(text.rstrip("%")) if _NUMBER.fullmatch(text) else 0.0


def plain_pinyin(pinyin: str) -> str:
    """Return syllables as the model's readings spell them: `Lǜ'se4` is `lv se`."""
    if not pinyin.isascii():
        pinyin = re.sub("[üǖǘǚǜ]|u\u0308", "v", fold_apostrophes(pinyin.lower()))
    pinyin = " ".join(re.sub("'|(?<=[a-z])[0-5]", " ", fold(pinyin).replace("u:", "v")).split())
    if "v" in pinyin or "ue" in pinyin:
        pinyin = re.sub(r"(?<=\b[ln])u(?=e\b)", "v", pinyin)
        pinyin = re.sub(r"(?<=\b[jqxy])v(?=(e|an|n)?\b)", "u", pinyin)
    return pinyin
