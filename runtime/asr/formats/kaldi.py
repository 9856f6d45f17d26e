"""Kaldi's text archives from `nbest-to-linear`, keyed `utt-1`, `utt-2`…"""

import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError
from ..nbest import LOWEST_SCORE, Hypothesis, Utterance
from .archives import Archives, read_archive, require

# The names that Kaldi's scripts give the words, the acoustic costs and the LM costs.
FILES = [
    ["words_text", "text"],
    ["acwt", "ac_cost", "acoustic_cost"],
    ["lmwt.withlm", "lm_cost", "lmwt"],
]
_KEY = re.compile(r"(.+)-([0-9]{1,9})")


def read_kaldi(folder: Path, encoding: str, acoustic_scale: float) -> Iterator[Utterance]:
    """Yield the utterances of `folder`, or of the `archives.N` folders in it."""
    jobs = sorted(folder.glob("archives.*"), key=lambda path: (len(path.name), path.name))
    with Archives() as archives:
        kinds = [_find((jobs or [folder])[0], names) for names in FILES]
        for path in (job / kind for job in jobs or [folder] for kind in kinds):
            for key, entry in read_archive(path, encoding):
                if not (parts := _KEY.fullmatch(key)):
                    raise entry.place.error(f"the key {key!r:.60} should end in a rank, as utt-1.")
                archives.add(parts[1], entry, int(parts[2]), path.name)
        for name, ranks in archives.utterances():
            hypotheses = []
            for rank, entries in ranks.items():
                words, *costs = require(entries, kinds, f"{name}-{rank}")
                acoustic, lm = (cost.place.score(cost.value, "the cost") for cost in costs)
                score = max(-(acoustic_scale * acoustic + lm), LOWEST_SCORE)
                hypotheses.append(Hypothesis(words.place.text(words.value), score, {"rank": rank}))
            yield Utterance(name, hypotheses)


def _find(folder: Path, names: list[str]) -> str:
    for name in names:
        if (folder / name).is_file():
            return name
    raise InputError(
        f"{folder} has no file called {' or '.join(names)}, as Kaldi's lists need, and no folder "
        "called 1best_recog, as ESPnet's do."
    )
