"""NeMo's `text<TAB>score` rows, `beam_size` of them for each line of a manifest."""

from collections.abc import Iterator
from itertools import count, islice, pairwise
from pathlib import Path

from ...errors import InputError
from ..transcripts import LOWEST_SCORE, Hypothesis, Utterance
from .fields import Place, numbered_lines

# The share of lists that may look wrongly cut. Short utterances often resemble their neighbours.
MOST_MISFITS = 0.2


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
    _check_cuts(path, encoding, beam_size, rows // beam_size)
    labels = _manifest(manifest, encoding) if manifest else ((str(n), None) for n in count(1))
    remaining = _rows(path, encoding)
    for name, reference in islice(labels, rows // beam_size):
        hypotheses, characters = [], 0
        for place, hypothesis in islice(remaining, beam_size):
            hypotheses.append(hypothesis)
            characters += len(hypothesis.text)
            place.check_list(len(hypotheses), characters)
        yield Utterance(name, hypotheses, reference)


def _check_cuts(path: Path, encoding: str, beam_size: int, lists: int) -> None:
    """Refuse a file whose lists do not seem to be `beam_size` rows each.

    NeMo writes fewer rows when a beam has fewer hypotheses, and nothing marks where a list ends.
    Two rows of one list are usually alike, and the better comes first. A list is a *misfit* if two
    of its own rows show fewer of these signs than the rows across one of its ends. One misfit is
    enough if those two rows show neither sign, and the rows across its end show both.
    """
    scores = (hypothesis.score for _, hypothesis in _rows(path, encoding))
    may_be_sorted = sum(one < other for one, other in pairwise(scores)) < lists
    links = (
        (_are_alike(one, other) + (may_be_sorted and one.score >= other.score), place)
        for (_, one), (place, other) in pairwise(_rows(path, encoding))
    )
    misfits, before, first_misfit, is_certain = 0, 0, None, False
    while beam_size > 1 and not is_certain and (own := list(islice(links, beam_size))):
        after = own.pop()[0] if len(own) == beam_size else 0
        signs, place = min(own)
        if signs < max(before, after):
            is_certain = max(before, after) - signs == 2
            misfits, first_misfit = misfits + 1, place if is_certain else first_misfit or place
        before = after
    if first_misfit and (is_certain or misfits > MOST_MISFITS * lists):
        raise first_misfit.error(
            f"another utterance seems to begin here, so the lists are not {beam_size} rows each. "
            "NeMo's rows have no ids to align them by. Check --beam-size, pad the short lists with "
            "rows whose score is -inf, or write the lists as JSON Lines."
        )


def _are_alike(one: Hypothesis, other: Hypothesis) -> bool:
    """Whether two texts share half their pairs of letters. Padding goes with any text."""
    first, second = (set(pairwise(row.text[:200].lower())) for row in (one, other))
    shared = len(first & second)
    return other.score <= LOWEST_SCORE or (shared > 1 and 4 * shared >= len(first) + len(second))


def _rows(path: Path, encoding: str) -> Iterator[tuple[Place, Hypothesis]]:
    for place, line in numbered_lines(path, encoding):
        text, tab, score = line.rstrip().rpartition("\t")
        if not tab:
            raise place.error(
                "expected a hypothesis, a tab and a score, as NeMo writes. "
                "For Kaldi's or ESPnet's lists, give their folder."
            )
        if score.startswith('"'):  # as a spreadsheet saves it
            text, score = text[1:-1].replace('""', '"'), score.strip('"')
        yield place, Hypothesis(place.text(text), place.score(score))


def _manifest(path: Path, encoding: str) -> Iterator[tuple[str, str | None]]:
    for number, (place, line) in enumerate(numbered_lines(path, encoding), 1):
        record = place.json_record(line)
        name = place.text(record.get("audio_filepath", str(number)), '"audio_filepath"')
        yield name, place.optional_text(record.get("text"), '"text"')
