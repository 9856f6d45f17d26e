"""Reading the lines, scores and texts of N-best files, so that a mistake names its line."""

import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ...files.lines import LONGEST_LINE, read_lines
from ..transcripts import LOWEST_SCORE

LONGEST_TEXT = 100_000  # characters; an edit distance takes the square of the length
LONGEST_LIST = 100_000  # hypotheses


class Place(NamedTuple):
    """A line of a file."""

    path: Path | str
    line: int

    def error(self, problem: str) -> InputError:
        """Return the error to raise about this line."""
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def score(self, value: object, name: str = "the score") -> float:
        """Return a number, which may be spelled out as text."""
        try:
            score = float(value)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            score = float("nan")
        if isinstance(value, bool) or not score < -LOWEST_SCORE:
            raise self.error(f"{name} should be a number such as -4.25, but is {_shown(value)}.")
        return max(score, LOWEST_SCORE)

    def text(self, value: object, name: str = "the text") -> str:
        """Return a transcript."""
        if not isinstance(value, str):
            raise self.error(f"{name} should be a string, but is {_shown(value)}.")
        if len(value) > LONGEST_TEXT:
            raise self.error(
                f"{name} is over {LONGEST_TEXT:,} characters. Cut the speech into utterances."
            )
        return value

    def check_list(self, hypotheses: int, characters: int = 0) -> None:
        """Refuse an utterance's list that has grown too large to hold."""
        if hypotheses > LONGEST_LIST or characters > LONGEST_LINE:
            raise self.error(
                f"a list may have {LONGEST_LIST:,} hypotheses and {LONGEST_LINE:,} characters. "
                "Keep only the best hypotheses."
            )

    def optional_text(self, value: object, name: str) -> str | None:
        """Return a transcript that may be missing or null."""
        return None if value is None else self.text(value, name)

    def record(self, value: object, name: str) -> dict[str, Any]:
        """Return a JSON object."""
        if not isinstance(value, dict):
            raise self.error(f"{name} should be a JSON object, but is {_shown(value)}.")
        return value

    def json_record(self, line: str) -> dict[str, Any]:
        """Return the JSON object that fills this line."""
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise self.error(
                f"{json_problem(error)}. Each line should be one whole JSON object."
            ) from None
        return self.record(value, "each line")


def as_path(path: str | PathLike[str], contents: str) -> Path:
    """Return the path that a caller gave, who may have given the file's `contents` instead."""
    if not isinstance(path, (str, PathLike)):
        raise InputError(f"Expected the path of a file of {contents}, not {path!r:.60}.")
    return Path(path)


def json_problem(error: Exception) -> str:
    """Say why JSON could not be read."""
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')}, near {_near(error)})"
    return "JSON that is nested too deeply, or a number that is too long"


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[Place, str]]:
    """Yield the lines that are not blank."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line and not line.isspace():
            yield Place(path, number), line


def _near(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    return repr(found) if found else "its end"


def _shown(value: object) -> str:
    if isinstance(value, (list, dict)):
        return "a list" if isinstance(value, list) else "an object"
    return "missing" if value is None else f"{value!r:.60}"
