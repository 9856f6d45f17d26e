"""Standard input, output and error. Users' text is printed as text, and never acted on."""

import errno
import io
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from typing import cast

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.lines import arriving_lines

# C0 and C1 controls, which a terminal would obey, and the separators that some readers split at.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def visible(text: str) -> str:
    """Return `text` with its control characters written as JSON's escapes."""
    return CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def result(text: str) -> None:
    """Print to standard output at once, since a program may be waiting for it."""
    try:
        print(visible(text), flush=True)
    except OSError as error:
        if os.name == "nt" and error.errno == errno.EINVAL:  # how Windows reports a closed pipe
            raise BrokenPipeError(errno.EPIPE, error.strerror) from error
        raise


def to_json(value: object) -> str:
    """Return one line of JSON. Paths become strings."""
    return json.dumps(value, ensure_ascii=False, default=str)


def note(message: str) -> None:
    """Print to standard error."""
    print(visible(message), file=sys.stderr, flush=True)


def suggest(*arguments: object) -> None:
    """Print the command to run next, quoted so that it can be pasted."""
    words = ["lmtool", *map(str, arguments)]
    note(f"Next: {subprocess.list2cmdline(words) if os.name == 'nt' else shlex.join(words)}")


def standard_input(encoding: str = "utf-8") -> Iterator[list[str]]:
    """Yield the lines of standard input, as many at a time as have arrived."""
    if sys.stdin is None:
        raise InputError("Standard input is closed. Give the text or a file as an argument.")
    if sys.stdin.isatty():
        note("Reading a line at a time. End with Ctrl-D, or on Windows Ctrl-Z.")
    return arriving_lines(cast(io.BufferedReader, sys.stdin.buffer), "Standard input", encoding)
