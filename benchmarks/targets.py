"""What lmtool aims for, and whether each measured figure gets there."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .footprint import Footprint
from .processes import Cost
from .speed import Results

# The work, the case and kind of work that measure it, and the least ratio to the fastest stock way.
RATIOS = [
    ("Streaming step, 33,000 words, int8", "33k", "step", 6),
    ("Streaming step, 33,000 words, int4", "33k-int4", "step", 5),
    ("Streaming step, 10,000 words", "10k", "step", 2),
    ("N-best scoring, 33,000 words", "33k", "N-best lists", 15),
    *((f"`{kind}`, 33,000 words", "33k", kind, 2) for kind in ("score", "predict", "generate")),
    *(
        (f"`{kind}`, the same full-softmax weights", "10k-same-weights", kind, 1)
        for kind in ("step", "score", "score_batch")
    ),
    *(
        (f"`{kind}`, 500 tokens", "500-subwords", kind, 1)
        for kind in ("step", "score_batch", "generate")
    ),
    ("`score`, 500 tokens", "500-subwords", "score", 1.2),
    ("A beam of 16, 500 tokens", "500-subwords", "streams of 16", 1.5),
    ("A beam of 16, 33,000 words", "33k", "streams of 16", 6),
    ("A beam of 256, 33,000 words", "33k", "streams of 256", 8),
    ("`score`, 500 tokens, no table", "500-subwords-network", "score", 1.2),
    ("A beam of 16, 500 tokens, no table", "500-subwords-network", "streams of 16", 1.5),
    ("A beam of 16, 33,000 words, no table", "33k-network", "streams of 16", 6),
    ("A beam of 256, 33,000 words, no table", "33k-network", "streams of 256", 8),
]
# Memory is flat if ten times the input takes at most this many times as much.
FLAT = 1.25


class Target(NamedTuple):
    """A row of the table."""

    work: str
    target: str
    measured: str
    met: bool


def at_least(work: str, least: float, found: float, unit: str = "×") -> Target:
    return Target(work, f"at least {least:.3g}{unit}", f"{found:.3g}{unit}", found >= least)


def at_most(work: str, most: float, found: float, unit: str = "×") -> Target:
    return Target(work, f"at most {most:.3g}{unit}", f"{found:.3g}{unit}", found <= most)


def of_speed(results: Results) -> Iterator[Target]:
    for work, case, kind, least in RATIOS:
        if found := results.get((case, kind)):
            yield at_least(work, least, found.ratio)
    sessions, batch = (results.get(("33k", kind)) for kind in ("200 sessions", "score_batch"))
    if sessions and batch:
        yield at_most("200 sessions, over `score_batch`'s time", 1.3, sessions.ours / batch.ours)


def of_footprint(found: Footprint, heavy_imports: set[str]) -> Iterator[Target]:
    yield at_most("Start-up, over a bare `import onnxruntime`", 2, found.start_up / found.bare)
    yield at_most("Memory above that import", found.allowed_megabytes, found.megabytes, " MB")
    imported = ", ".join(sorted(heavy_imports)) or "neither"
    yield Target(
        "`lmtool --help` imports torch or onnxruntime", "neither", imported, not heavy_imports
    )


def of_scaling(costs: Mapping[str, list[Cost]]) -> Iterator[Target]:
    times, memories = zip(
        *(
            (many.seconds / few.seconds, many.megabytes / few.megabytes)
            for few, many in costs.values()
        ),
        strict=True,
    )
    yield at_most("Ten times the input: the worst command's time", 11, max(times))
    yield at_most("Ten times the input: the worst command's memory", FLAT, max(memories))
