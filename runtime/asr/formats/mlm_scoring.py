"""mlm-scoring's one JSON object: `{utt: {"hyp_1": {"score", "text"}, …, "ref"}}`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ...files.lines import LONGEST_LINE, read_fragments
from ..nbest import Utterance
from .fields import Place, json_problem
from .json_lines import read_hypothesis

_RANK = re.compile(r"hyp_([0-9]{1,9})")
_SPACE = re.compile(r"\s*")
_CHARACTERS_AT_ONCE = 1 << 16


def read_mlm_scoring(path: Path, encoding: str) -> Iterator[Utterance]:
    """Yield the utterances, without holding the whole object."""
    stream = _JsonStream(path, encoding)
    stream.expect("{")
    more = stream.peek() != "}"
    while more:
        stream.peek()
        place = stream.place
        name = place.text(stream.value(), "an utterance's id")
        stream.expect(":")
        record = place.record(stream.value(), f"{name!r:.60}")
        ranks = sorted((int(found[1]), key) for key in record if (found := _RANK.fullmatch(key)))
        place.check_list(len(ranks))
        hypotheses = [
            read_hypothesis(place, record.pop(key), f"{key} of {name!r:.60}") for _, key in ranks
        ]
        reference = place.optional_text(record.get("ref"), '"ref"')
        if not hypotheses and set(record) - {"ref"}:
            raise place.error(f'{name!r:.60} should have hypotheses called "hyp_1", "hyp_2"…')
        yield Utterance(name, hypotheses, reference, fields=record)
        if more := stream.peek() == ",":
            stream.expect(",")
    stream.expect("}")
    stream.expect("")


class _JsonStream:
    """A window on a file, from which JSON values are taken one at a time."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.place = Place(path, 1)
        self._fragments = read_fragments(path, encoding, _CHARACTERS_AT_ONCE)
        self._text, self._position = "", 0

    def peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            self._move(_SPACE.match(self._text, self._position).end())  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._read():
                return self._text[self._position : self._position + 1]

    def expect(self, mark: str) -> None:
        """Pass over `mark`, which is "" for the end of the file."""
        if (found := self.peek()) != mark:
            wanted, seen = (repr(text) if text else "the end of the file" for text in (mark, found))
            raise self.place.error(f"not valid JSON (expected {wanted}, but found {seen}).")
        self._position += len(mark)

    def value(self) -> object:
        """Return the next value."""
        self.peek()
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._position)
            except (ValueError, RecursionError) as error:
                is_long = len(self._text) - self._position > LONGEST_LINE
                if not is_long and self._read():
                    continue
                self._move(getattr(error, "pos", self._position))
                otherwise = f", or a list of over {LONGEST_LINE:,} characters" * is_long
                raise self.place.error(f"{json_problem(error)}{otherwise}.") from None
            self.place.check_list(0, end - self._position)
            self._move(end)
            return value

    def _move(self, position: int) -> None:
        lines = self._text.count("\n", self._position, position)
        self.place, self._position = Place(self.place.path, self.place.line + lines), position

    def _read(self) -> bool:
        """Double the unread text, and say whether the file had more."""
        parts = [self._text[self._position :]]
        wanted = max(len(parts[0]), _CHARACTERS_AT_ONCE)
        for fragment, ended in self._fragments:
            parts.append(fragment + "\n" * ended)
            if (wanted := wanted - len(parts[-1])) <= 0:
                break
        if len(parts) > 1:
            self._text, self._position = "".join(parts), 0
        return len(parts) > 1
