"""lmtool beside the four stock ways, on one thread, as ratios."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec

from lmtool import LanguageModel

from . import adapters
from . import workloads as does
from .cases import Materials
from .comparison import ROUNDS, Comparison, Ours, Theirs, Work, compare
from .tables import microseconds, print_table

WAYS = "torch fp32", "torch int8", "ORT fp32", "ORT int8"
BATCH_SIZES = 1, 16, 256, 4096
Results = dict[tuple[str, str], Comparison]


def plain(work: Callable[..., int | None], **options: int) -> Ours:
    """Return a way to ready work that needs no setting up."""
    return lambda lm: partial(work, lm, **options)


def sorted_batches(together: int | None = None) -> list[Theirs]:
    """Stock's batch sizes, given all the sentences or only so many `together`."""
    sizes = [rows for rows in (1, 2, 4, 8, 32) if rows <= (together or rows)]
    return [partial(does.stock_batches, rows=rows, together=together) for rows in sizes]


def side_by_side(work: Callable[..., int | None], most: int) -> list[Theirs]:
    """Stock's batch sizes for up to `most` streams."""
    return [partial(work, rows=rows) for rows in sorted({min(most, 16), min(most, 64)})]


STEPS, SENTENCES = [does.stock_steps], sorted_batches(1)
WORK = {
    "step": Work(plain(does.our_steps), STEPS, 50),
    "score": Work(plain(does.our_sentences), SENTENCES, 50),
    "score_batch": Work(plain(does.our_batches), sorted_batches(), 400, 32, texts="distinct"),
    "N-best lists": Work(plain(does.our_batches), sorted_batches(), 600, 32, texts="lists"),
    "predict": Work(plain(does.our_predictions), [does.stock_predictions], 30),
    "generate": Work(plain(does.our_generation), [does.stock_generation], 30),
}
BATCHES: dict[str, Work] = {}
for rows in BATCH_SIZES[1:]:
    BATCHES[f"streams of {rows:,}"] = Work(
        plain(does.our_beam_searches, rows=rows),
        side_by_side(does.stock_beams, rows),
        max(100, 2 * min(rows, 1024)),
        12,
        takes_ids=True,
    )
BATCHES["200 sessions"] = Work(
    plain(does.our_sessions),
    side_by_side(does.stock_beams, 100),
    400,
    12,
    "distinct",
    takes_ids=True,
)
for rows in BATCH_SIZES:
    BATCHES[f"step_batch of {rows:,}"] = Work(
        plain(does.our_beams, rows=rows),
        side_by_side(does.stock_beams, rows),
        max(40, rows // 4),
        12 if rows > 1 else 3,
    )
for rows in BATCH_SIZES:
    BATCHES[f"score_batch of {rows:,}"] = Work(
        plain(does.our_batches, rows=rows),
        sorted_batches(rows),
        max(48, rows),
        min(32, max(3, rows)),
        "distinct",
    )
for rows in BATCH_SIZES:
    BATCHES[f"generate_batch of {rows:,}"] = Work(
        plain(does.our_streams, rows=rows),
        side_by_side(does.stock_streams, rows),
        30,
        12 if rows > 1 else 3,
    )
ADAPTERS = {
    "Rescorer.best": Work(adapters.rescorer, sorted_batches(adapters.LIST_SIZE), 100, 10, "lists"),
    "kenlm BaseScore": Work(adapters.kenlm_words, STEPS, 30),
    "kenlm score": Work(adapters.kenlm_sentences, SENTENCES, 30),
    "pyctcdecode score": Work(adapters.pyctcdecode_words, STEPS, 30),
    "flashlight WordLM": Work(adapters.flashlight_words, STEPS, 30),
    "flashlight TokenLM": Work(adapters.flashlight_letters, STEPS, 30),
}
SHERPA = {
    "sherpa-online": Work(adapters.sherpa_online, STEPS, 30),
    "sherpa-offline": Work(
        adapters.sherpa_offline, sorted_batches(adapters.SHERPA_BEAM), 40, 4, "lists"
    ),
}
ALL_WORK = WORK | BATCHES | ADAPTERS | SHERPA
BASICS = ["step", "score", "score_batch"]
OF_SUBWORDS = [*BASICS, "streams of 16", "step_batch of 16", "predict", "generate"]
# Each table's title, and the work that it times on each case.
TABLES: dict[str, Mapping[str, Sequence[str]]] = {
    "Models": {
        "33k": list(WORK),
        "33k-network": list(WORK),
        "33k-trained": ["predict", "generate"],
        "33k-int4": BASICS,
        "33k-char-aware": BASICS,
        "10k": BASICS,
        "10k-same-weights": BASICS,
        "500-subwords": OF_SUBWORDS,
        "500-subwords-network": OF_SUBWORDS,
        "characters": BASICS,
        "200k-made-up": ["step", "score", "predict"],
    },
    "Batch sizes": {
        "33k": list(BATCHES),
        "33k-network": ["streams of 16", "streams of 256", "200 sessions"],
    },
    "Adapters": {"33k": list(ADAPTERS), "500-subwords": list(SHERPA)},
}


def report(materials: Materials, cases: Collection[str], kinds: Collection[str]) -> Results:
    """Print the tables' rows for the given cases and kinds of work, and return the timings."""
    results: Results = {}

    def rows(table: Mapping[str, Sequence[str]]) -> Iterator[list[str]]:
        for case in filter(cases.__contains__, table):
            for kind in filter(kinds.__contains__, table[case]):
                if found := _measure(materials, case, kind):
                    results[case, kind] = found
                    times = [found.ours, *(found.stock[way] for way in WAYS)]
                    yield [case, kind, *(microseconds(t) for t in times), f"{found.ratio:.2f}×"]

    for title, table in TABLES.items():
        print_table(title, ["Model", "Work", "lmtool", *WAYS, "Ratio"], rows(table), words=2)
    return results


def _measure(materials: Materials, case: str, kind: str) -> Comparison | None:
    """Return None if the work needs lists or a package that is not there."""
    work, package = ALL_WORK[kind], kind.split()[0]
    count = work.sentences * (ROUNDS + 1)
    if package in ("pyctcdecode", "flashlight") and not find_spec(package):
        return None
    if not (texts := materials.texts(case, work.texts, count)):
        return None
    return compare(LanguageModel(materials.model(case), "cpu"), materials.ways(case), texts, work)
