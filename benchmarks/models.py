"""Model files of any shape for timing, and text for them.

Untrained weights will mostly do, and predict each word's frequency. The time of a score
depends on the shape and on how the text falls into bands, and not on training.
"""

from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import torch

from lmtool.export import export
from lmtool.export.assembly import assemble
from lmtool.export.graph.precision import Precision
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.vocabulary.ids import FIRST_WORD, Vocabulary
from lmtool.train import train
from lmtool.train.corpus.build import build_corpus
from lmtool.train.corpus.corpus import Corpus
from lmtool.train.corpus.settings import CorpusSettings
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


def write_untrained(path: Path, corpus: Corpus, precision: Precision, **settings: object) -> Path:
    """Write a model of `corpus` with the given network settings."""
    torch.manual_seed(0)
    network = Network(NetworkSettings.model_validate(settings), corpus.vocabulary.tokens)
    network.initialize(corpus.train, corpus.counts)
    path.write_bytes(assemble(network.eval(), network.zero_state(1), corpus, precision))
    return path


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
