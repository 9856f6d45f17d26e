"""Putting a network and what is known about its text into the bytes of a model file."""

from collections.abc import Collection

from torch import Tensor

from lmtool.runtime.files.model_file import Header
from lmtool.runtime.vocabulary.ids import END
from lmtool.train.corpus.corpus import Corpus
from lmtool.train.network.characters import CharacterEncoder
from lmtool.train.network.network import Network

from .chinese.readings import pinyin_sections
from .container import pack
from .graph.calibration import calibrate
from .graph.precision import Precision
from .graph.step_graph import StepGraph

OPTIONAL_TABLES = "pinyin", "seen"  # No new file has "seen", so leaving it out does nothing.


def assemble(
    network: Network,
    start: Tensor,
    corpus: Corpus,
    precision: Precision,
    omit: Collection[str] = (),
    limit: int | None = None,
) -> bytes:
    """Return the model file of `network`, whose texts begin at the state `start` [1, S]."""
    # On the training text, so that the figures from the validation text stay unbiased.
    ranges = calibrate(network, start, corpus.train) if precision.startswith("int") else {}
    step = StepGraph(network, precision, ranges)
    settings, encoder = network.settings, network.encoder
    header = Header(
        precision=precision,
        cell=settings.cell,
        embedding=encoder.width,
        hidden=settings.hidden,
        layers=settings.layers,
        ngrams=settings.ngrams,
        parameters=network.size,
        start_token=END,
        features=step.features,
        bands=network.softmax.bands.edges,
        alphabet=encoder.alphabet.characters if isinstance(encoder, CharacterEncoder) else None,
        sections={},
    )
    sections: dict[str, object] = {
        "vocabulary": corpus.vocabulary.to_json(),
        "text": corpus.text.to_json(),
        "reading": corpus.reading.to_json(),
        "start_state": step.state(start)[0].tolist(),
    }
    if "pinyin" not in omit:
        sections |= pinyin_sections(corpus, network.size, limit)
    return pack(step.model(), step.parts(), header, sections)
