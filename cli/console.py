"""Standard input, output and error. Users' text is printed as text, and never acted on."""

import io
import json
import re
import sys
from collections.abc import Iterator
from typing import cast

from lmtool.runtime.lines import arriving_lines

# C0 and C1 controls, which a terminal would obey, and the separators that some readers split at.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def visible(text: str) -> str:
    """Return `text` with its control characters written as JSON's escapes."""
    return CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def result(text: str, *, end: str = "\n") -> None:
    """Print to standard output at once, since a program may be waiting for it."""
    print(visible(text), end=end, flush=True)


def to_json(value: object) -> str:
    """Return one line of JSON. Paths become strings."""
    return json.dumps(value, ensure_ascii=False, default=str)


def note(message: str) -> None:
    """Print to standard error."""
    print(visible(message), file=sys.stderr, flush=True)


def standard_input(encoding: str = "utf-8") -> Iterator[list[str]]:
    """Yield the lines of standard input, as many at a time as have arrived."""
    if sys.stdin.isatty():
        note("Reading a line at a time. End with Ctrl-D, or on Windows Ctrl-Z.")
    return arriving_lines(cast(io.BufferedReader, sys.stdin.buffer), "Standard input", encoding)
