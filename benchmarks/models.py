"""Model files of any shape for timing, and text for them.

Untrained weights will mostly do, and predict each word's frequency. The time of a score
depends on the shape and on how the text falls into bands, and not on training. The table of
counts is a real one, of the corpus.
"""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import torch

from lmtool.export import export
from lmtool.export.assembly import assemble
from lmtool.export.container import repack
from lmtool.export.graph.precision import Precision
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.vocabulary.ids import FIRST_WORD, Vocabulary
from lmtool.train import train
from lmtool.train.corpus.build import build_corpus
from lmtool.train.corpus.corpus import Corpus
from lmtool.train.corpus.settings import CorpusSettings
from lmtool.train.counts.counting import count_ngrams
from lmtool.train.counts.estimation import Estimator
from lmtool.train.counts.stored import default_size, order_for
from lmtool.train.network.network import Network
from lmtool.train.network.settings import NetworkSettings

MEAN_LENGTH = 20


def made_up_word(rank: int) -> str:
    """Return a different word for each rank, the common ones short."""
    rest, letter = divmod(rank, len(ascii_lowercase))
    return (made_up_word(rest - 1) if rest else "w") + ascii_lowercase[letter]


def zipf_sentences(vocabulary: int, count: int, seed: int) -> list[str]:
    """Return sentences of made-up words whose frequencies follow Zipf's law."""
    random = np.random.default_rng(seed)
    weights = 1 / np.arange(1, vocabulary - FIRST_WORD + 1)
    lengths = 1 + random.negative_binomial(4, 4 / (MEAN_LENGTH + 3), count)
    ranks = random.choice(len(weights), lengths.sum(), p=weights / weights.sum())
    return [" ".join(map(made_up_word, r.tolist())) for r in np.split(ranks, lengths.cumsum()[:-1])]


def timing_corpus(folder: Path, vocabulary: int, text: Path | None, tokens: str = "auto") -> Corpus:
    """Build a corpus of at most `vocabulary` tokens from `text`, or from made-up words."""
    known = None
    if text is None:
        text = folder / "made-up.txt"
        text.write_text("\n".join(zipf_sentences(vocabulary, 40_000, seed=0)))
        if tokens == "auto":
            known = Vocabulary([made_up_word(r) for r in range(vocabulary - FIRST_WORD)], {})
    return build_corpus(
        [text],
        folder / f"corpus-{tokens}-{vocabulary}",
        text=replace(TextSettings(), tokens=tokens),  # type: ignore[arg-type]
        reading=ReadingSettings(),
        settings=CorpusSettings(vocabulary_size=None if known else vocabulary),
        seed=1,
        vocabulary=known,
        note=lambda message: None,
    )


def write_untrained(
    path: Path, corpus: Corpus, precision: Precision, *, counts: bool = True, **settings: object
) -> Path:
    """Write a model of `corpus` with these network settings, and a table of the default size."""
    torch.manual_seed(0)
    network = Network(NetworkSettings.model_validate(settings), corpus.vocabulary.tokens)
    network.initialize(corpus.train, corpus.counts)
    data = assemble(network.eval(), network.zero_state(1), corpus, precision)
    if counts:
        table = _estimator(corpus).table(default_size(len(data)) - len(data))
        # Fitted beside an untrained network, the table would get all the weight, and a search for
        # the likeliest words could skip bands that a real model must compute.
        weights = np.tri(table.depth + 1) / 2
        weights[:, 0] = 0
        data = repack(ModelFile(data, str(path)), [table.weighted(weights)])
    path.write_bytes(data)
    return path


@lru_cache(maxsize=1)
def _estimator(corpus: Corpus) -> Estimator:
    size = len(corpus.vocabulary)
    return Estimator(count_ngrams(corpus.train, size, order_for(corpus.text, size)))


def write_trained(path: Path, corpus: Corpus, precision: Precision, **settings: object) -> Path:
    """Like `write_untrained`, but train on the sources of `corpus`."""
    shape = {"embedding": 256, "hidden": 512, "vocabulary_size": len(corpus.vocabulary)}
    done = train(list(corpus.sources), run=path.with_suffix(""), settings=shape | settings)
    return export(path, run=done.run, precision=precision).path


def untrained_model(
    folder: Path, vocabulary: int, precision: Precision = "int8", **settings: object
) -> Path:
    """Write a model of the words of `zipf_sentences` into `folder`."""
    name = "-".join(map(str, [vocabulary, precision, *settings.values()]))
    corpus = timing_corpus(folder, vocabulary, None)
    return write_untrained(folder / f"{name}.onnx", corpus, precision, **settings)
