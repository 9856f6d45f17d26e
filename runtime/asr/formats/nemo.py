"""NeMo's `text<TAB>score` rows, `beam_size` of them for each line of a manifest."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from ...errors import InputError
from ..nbest import Hypothesis, Utterance
from .fields import Place, numbered_lines


def read_nemo(
    path: Path, encoding: str, manifest: Path | None, beam_size: int | None
) -> Iterator[Utterance]:
    """Yield the utterances, named by their audio files, or without a manifest by number."""
    for source in filter(None, (path, manifest)):
        if source.exists() and not source.is_file():
            raise InputError(f"{source} is not a file. NeMo's lists are read twice, so need one.")
    rows = sum(1 for _ in _rows(path, encoding))
    if not rows:
        return
    if manifest is not None:
        lines = sum(1 for _ in _manifest(manifest, encoding))
        beam_size = beam_size or max(rows // max(lines, 1), 1)
        if rows != lines * beam_size:
            raise InputError(
                f"{path} has {rows:,} rows, which is not {beam_size} for each of the {lines:,} "
                f"lines of {manifest}. Give the manifest that it was decoded from."
            )
    if beam_size is None:
        raise InputError(
            f"{path} does not say where an utterance ends. Give its manifest with --references "
            "(--tune-references for --tune), or give --beam-size."
        )
    if rows % beam_size:
        raise InputError(
            f"{path} has {rows:,} rows, which --beam-size {beam_size} does not divide."
        )
    labels = _manifest(manifest, encoding) if manifest else ((str(n), None) for n in count(1))
    remaining = _rows(path, encoding)
    for name, reference in islice(labels, rows // beam_size):
        hypotheses, characters = [], 0
        for place, hypothesis in islice(remaining, beam_size):
            hypotheses.append(hypothesis)
            characters += len(hypothesis.text)
            place.check_list(len(hypotheses), characters)
        yield Utterance(name, hypotheses, reference)


def _rows(path: Path, encoding: str) -> Iterator[tuple[Place, Hypothesis]]:
    for place, line in numbered_lines(path, encoding):
        text, tab, score = line.rstrip().rpartition("\t")
        if not tab:
            raise place.error(
                "expected a hypothesis, a tab and a score, as NeMo writes. "
                "For Kaldi's or ESPnet's lists, give their folder."
            )
        yield place, Hypothesis(place.text(text), place.score(score))


def _manifest(path: Path, encoding: str) -> Iterator[tuple[str, str | None]]:
    for number, (place, line) in enumerate(numbered_lines(path, encoding), 1):
        record = place.json_record(line)
        name = place.text(record.get("audio_filepath", str(number)), '"audio_filepath"')
        yield name, place.optional_text(record.get("text"), '"text"')
