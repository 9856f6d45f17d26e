"""N-best lists in JSON: our own JSON Lines, and those of Vosk, ESPnet1 and mlm-scoring."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...files.lines import LONGEST_LINE, read_fragments
from ..transcripts import LOWEST_SCORE, Hypothesis, Utterance, in_order
from .fields import LONGEST_TEXT, Place, json_problem, numbered_lines

_RANK = re.compile(r"hyp_([0-9]{1,9})")
_EXAMPLE = '[{"text": "hi", "score": -4.25}]'
_SPACE = re.compile(r"\s*")
_CHARACTERS_AT_ONCE = 1 << 16


def read_json_lines(path: Path, encoding: str) -> Iterator[Utterance]:
    """Yield each line's `{"id", "ref", "context", "hyps"}`. A missing id is the line's number."""
    for place, line in numbered_lines(path, encoding):
        if not line.lstrip().startswith(("{", "[")):
            raise place.error(
                f"expected a JSON object, but found {line!r:.40}. NeMo's lists need tabs; "
                "for Kaldi's or ESPnet's, give their folder."
            )
        yield _utterance(place, place.json_record(line), place.line)


def read_json(path: Path, encoding: str) -> Iterator[Utterance]:
    """Yield the same records as `read_json_lines`, from a JSON list or spread over many lines."""
    for number, (place, record) in enumerate(_records(path, encoding), 1):
        yield _utterance(place, record, number)


def read_vosk(path: Path, encoding: str) -> Iterator[Utterance]:
    """Yield the results of Vosk's recogniser, numbered from 1. Partial results are passed over."""
    results = (pair for pair in _records(path, encoding) if "partial" not in pair[1])
    for number, (place, record) in enumerate(results, 1):
        # For silence Vosk writes {"text": ""}, even when it is asked for alternatives.
        entries = record.pop("alternatives") if "alternatives" in record else [record.get("text")]
        yield _utterance(place, record | {"hyps": entries}, number, score="confidence")


def read_espnet1(path: Path, encoding: str) -> Iterator[Utterance]:
    """Yield the utterances of `{"utts": {id: {"output": [{"rec_text", "score", "text"}]}}}`."""
    stream = _JsonStream(path, encoding)
    for _ in stream.members("{", "}"):
        if stream.key() != "utts":
            stream.value()
            continue
        for place in stream.members("{", "}"):
            name = stream.key()
            record = place.record(stream.value(), f"{name!r:.60}")
            entries = record.pop("output", None)
            if not isinstance(entries, list) or not all(
                isinstance(entry, dict) and "rec_text" in entry for entry in entries
            ):
                raise place.error(
                    f'{name!r:.60} has no "output" with a "rec_text". Give the data.json that '
                    "ESPnet1 wrote when it decoded, not the one that it read."
                )
            reference = place.optional_text(entries[0].get("text"), '"text"') if entries else None
            hypotheses = _hypotheses(place, entries, text="rec_text")
            yield Utterance(name, hypotheses, reference, fields=record)
    stream.expect("")


def read_mlm_scoring(path: Path, encoding: str) -> Iterator[Utterance]:
    """Yield the utterances of `{id: {"hyp_1": {"score", "text"}, …, "ref"}}`."""
    stream = _JsonStream(path, encoding)
    for place in stream.members("{", "}"):
        name = stream.key()
        record = place.record(stream.value(), f"{name!r:.60}")
        ranks = sorted((int(found[1]), key) for key in record if (found := _RANK.fullmatch(key)))
        names = [f"{key} of {name!r:.60}" for _, key in ranks]
        hypotheses = _hypotheses(place, [record.pop(key) for _, key in ranks], names=names)
        reference = place.optional_text(record.get("ref"), '"ref"')
        if not hypotheses and set(record) - {"ref"}:
            raise place.error(f'{name!r:.60} should have hypotheses called "hyp_1", "hyp_2"…')
        yield Utterance(name, hypotheses, reference, fields=record)
    stream.expect("")


def _records(path: Path, encoding: str) -> Iterator[tuple[Place, dict[str, Any]]]:
    """Yield JSON objects that follow one another, bare or in a list."""
    stream = _JsonStream(path, encoding)
    while mark := stream.peek():
        for place in stream.members("[", "]") if mark == "[" else [stream.place]:
            yield place, place.record(stream.value(), "each utterance")


def _utterance(
    place: Place, record: dict[str, Any], number: int, *, score: str = "score"
) -> Utterance:
    name, entries = record.get("id", number), record.pop("hyps", None)
    if type(name) not in (str, int):
        raise place.error('"id" should be a string or a whole number.')
    if not isinstance(entries, list):
        advice = " For Vosk's N-best results, call SetMaxAlternatives." * ("text" in record)
        raise place.error(f'"hyps" should be a list such as {_EXAMPLE}.{advice}')
    return Utterance(
        str(name),
        _hypotheses(place, entries, score=score),
        place.optional_text(record.get("ref"), '"ref"'),
        place.optional_text(record.get("context"), '"context"'),
        record,
    )


def _hypotheses(
    place: Place,
    entries: list[Any],
    *,
    text: str = "text",
    score: str = "score",
    names: Sequence[str] = (),
) -> list[Hypothesis]:
    """Check a list of objects, or of bare texts. Either all have a score, or none has."""
    place.check_list(len(entries))
    if (plain := _plain(entries, text, score)) is not None:
        return plain
    names = names or [f"hypothesis {number}" for number in range(1, len(entries) + 1)]
    records = {
        name: {text: entry} if isinstance(entry, str) else place.record(entry, name)
        for name, entry in zip(names, entries, strict=True)
    }
    texts = [place.text(own.get(text), f'the "{text}" of {name}') for name, own in records.items()]
    if any(own.get(score) is not None for own in records.values()):
        scores = [
            place.score(own.get(score), f'the "{score}" of {n}') for n, own in records.items()
        ]
    else:
        # Ranking by order would silently ignore a score that goes by another name.
        for key, value in next(iter(records.values()), {}).items():
            if type(value) in (int, float) and re.search("score|prob|conf|cost", key.lower()):
                raise place.error(
                    f'{names[0]} has {key!r:.40} but no "{score}". '
                    f'Call the recogniser\'s score "{score}", with higher for better.'
                )
        scores = [hypothesis.score for hypothesis in in_order(texts)]
    return list(map(Hypothesis, texts, scores, records.values()))


def _plain(entries: list[Any], text: str, score: str) -> list[Hypothesis] | None:
    """Return the usual list quickly: objects with a text and a finite score. Else return None."""
    hypotheses = []
    for entry in entries:
        if type(entry) is not dict:
            return None
        words, number = entry.get(text), entry.get(score)
        if type(words) is not str or len(words) > LONGEST_TEXT:
            return None
        if type(number) is not float or not abs(number) < -LOWEST_SCORE:
            return None
        hypotheses.append(Hypothesis(words, number, entry))
    return hypotheses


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

    def members(self, opening: str, closing: str) -> Iterator[Place]:
        """Go through an object or a list. The caller takes each member at the place yielded."""
        self.expect(opening)
        more = self.peek() != closing
        while more:
            self.peek()
            yield self.place
            if more := self.peek() == ",":
                self.expect(",")
        self.expect(closing)

    def key(self) -> str:
        """Return the name of an object's next member."""
        name = self.place.text(self.value(), "a key")
        self.expect(":")
        return name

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
