"""Our own form: `{"id", "ref"?, "context"?, "hyps": [{"text", "score"}]}` on each line."""

from collections.abc import Iterator
from pathlib import Path

from ..nbest import Hypothesis, Utterance
from .fields import Place, numbered_lines


def read_json_lines(path: Path, encoding: str) -> Iterator[Utterance]:
    """Yield the utterances. One without an id is named by its line number."""
    for place, line in numbered_lines(path, encoding):
        if not line.lstrip().startswith(("{", "[")):
            raise place.error(
                f"expected a JSON object, but found {line!r:.40}. NeMo's lists need tabs; "
                "for Kaldi's or ESPnet's, give their folder."
            )
        record = place.json_record(line)
        name, entries = record.get("id", place.line), record.pop("hyps", None)
        if type(name) not in (str, int):
            raise place.error('"id" should be a string or a whole number.')
        if not isinstance(entries, list):
            raise place.error('"hyps" should be a list such as [{"text": "hi", "score": -4.25}].')
        place.check_list(len(entries))
        yield Utterance(
            str(name),
            [
                read_hypothesis(place, entry, f"hypothesis {n}")
                for n, entry in enumerate(entries, 1)
            ],
            place.optional_text(record.get("ref"), '"ref"'),
            place.optional_text(record.get("context"), '"context"'),
            record,
        )


def read_hypothesis(place: Place, entry: object, name: str) -> Hypothesis:
    """Check a `{"text", "score"}` object."""
    record = place.record(entry, name)
    text = place.text(record.get("text"), f'the "text" of {name}')
    return Hypothesis(text, place.score(record.get("score"), f'the "score" of {name}'), record)
