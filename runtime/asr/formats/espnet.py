"""ESPnet's folders `1best_recog/`, `2best_recog/`…, each with a `text` and a `score`."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..nbest import Hypothesis, Utterance
from .archives import Archives, read_archive, require

FILES = ["text", "score"]
_TENSOR = re.compile(r"tensor\(([^,()]*)(?:, *\w+=.*)?\)")


def rank_folders(folder: Path) -> list[tuple[int, Path]]:
    """Return each rank's folder, from `folder` itself or else from its jobs' folders, in order."""
    for jobs in ("", "output.*/", "logdir/output.*/"):
        paths = [p for p in folder.glob(f"{jobs}*best_recog") if _rank(p).isdecimal()]
        if paths:
            paths.sort(key=lambda p: (len(p.parent.name), p.parent.name, int(_rank(p))))
            return [(int(_rank(path)), path) for path in paths]
    return []


def read_espnet(folder: Path, encoding: str) -> Iterator[Utterance]:
    """Yield the utterances. Any rank may lack any of them."""
    with Archives() as archives:
        for rank, path in rank_folders(folder):
            for kind in FILES:
                for name, entry in read_archive(path / kind, encoding):
                    archives.add(name, entry, rank, kind)
        for name, ranks in archives.utterances():
            hypotheses = []
            for rank, entries in ranks.items():
                text, score = require(entries, FILES, name)
                tensor = _TENSOR.fullmatch(score.value)
                number = score.place.score(tensor[1] if tensor else score.value)
                hypotheses.append(Hypothesis(text.place.text(text.value), number, {"rank": rank}))
            yield Utterance(name, hypotheses)


def _rank(path: Path) -> str:
    return path.name.removesuffix("best_recog")
