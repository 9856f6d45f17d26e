"""Writing rankings: as reranked lists, as the best transcripts, or as costs for Kaldi."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from ..errors import InputError
from ..files.atomic import replacing
from ..files.lines import COMPRESSED_SUFFIXES
from .rescorer import Ranking

Form = Literal["lists", "best", "costs"]


def _lists(ranking: Ranking) -> list[str]:
    utterance, log_probs, totals = ranking
    record = {"id": utterance.id, **utterance.fields}
    if utterance.reference is not None:
        record["ref"] = utterance.reference
    record["hyps"] = [
        {**fields, "text": text, "score": score, "lm_score": log_probs[i], "total": totals[i]}
        for i in ranking.order
        for text, score, fields in [utterance.hypotheses[i]]
    ]
    return [json.dumps(record, ensure_ascii=False)]


def _best(ranking: Ranking) -> list[str]:
    return [_one_line(f"{ranking.utterance.id} {ranking.text}")]


def _costs(ranking: Ranking) -> list[str]:
    name = ranking.utterance.id
    pairs = zip(ranking.utterance.hypotheses, ranking.log_probs, strict=True)
    return [
        _one_line(f"{name}-{hypothesis.fields.get('rank', rank)} {-log_prob:.4f}")
        for rank, (hypothesis, log_prob) in enumerate(pairs, 1)
    ]


def _one_line(text: str) -> str:
    """A line break inside a hypothesis would pass for another utterance."""
    return " ".join(text.splitlines())


FORMS: dict[Form, Callable[[Ranking], list[str]]] = {
    "lists": _lists,
    "best": _best,
    "costs": _costs,
}


@contextmanager
def writing(path: Path, option: str = "--out") -> Iterator[Callable[[str], object]]:
    """Give a function that writes a line. `path` is replaced only if the block ends well."""
    if path.exists() and not path.is_file():
        raise InputError(f"{option} {path} is not a file. Name the file to write.")
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        raise InputError(f"{option} writes plain text. Leave {path.suffix} off {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        yield lambda line: file.write(f"{line}\n".encode(errors="backslashreplace"))
