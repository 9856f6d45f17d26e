"""The user's lists: a dictionary, a fixed vocabulary, or a recogniser's tokens.txt."""

import re
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.lines import SAVE_AS_UTF8, read_lines
from lmtool.runtime.vocabulary.ids import END, PAD, UNKNOWN

# In characters. jieba stores every prefix of a word, so its memory follows the square of this.
LONGEST_ENTRY = 1_000
BLANKS = ("<blk>", "<blank>", "<eps>", "<pad>")
DISAMBIGUATION = re.compile(r"#[0-9]+")
# `<pad>` is never predicted, so it stands for whatever else is not text.
_CONTROL_IDS = {
    **dict.fromkeys([*BLANKS, "<sos>", "<bos>", "<s>"], PAD),
    **dict.fromkeys(["<sos/eos>", "<eos>", "</s>"], END),
    "<unk>": UNKNOWN,
}


def control_id(symbol: str) -> int | None:
    """Return our id for a recogniser's blank, sentence mark or the like, and None for text."""
    return PAD if DISAMBIGUATION.fullmatch(symbol) else _CONTROL_IDS.get(symbol.lower())


def read_first_column(path: Path) -> list[str]:
    """Read a plain list, a recogniser's `symbol id` lines, or jieba's `word count tag` lines."""
    rows: list[tuple[str, bool]] = []
    numbered = False
    for number, line in enumerate(read_lines(path, advice=SAVE_AS_UTF8), 1):
        if fields := line.split(maxsplit=1):
            if len(fields[0]) > LONGEST_ENTRY:
                raise InputError(
                    f"{path}, line {number}, has an entry of over {LONGEST_ENTRY:,} characters. "
                    "It should have one entry on each line."
                )
            numbered |= len(fields) > 1
            rows.append((fields[0], line[0].isspace() and line.strip().isdigit()))
    # In a tokens.txt, a line of a space and an id is the space symbol, which is no token here.
    entries = [entry for entry, is_id in rows if not (numbered and is_id)]
    if not entries:
        raise InputError(f"{path} is empty. It should have one entry on each line.")
    return entries
