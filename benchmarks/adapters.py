"""lmtool's side of the workloads, through each interface that a speech recogniser calls.

Each function takes a model, does what a host would do once, and returns the work to time.
"""

from collections.abc import Callable
from string import ascii_lowercase
from typing import Any

import numpy as np

from lmtool import LanguageModel
from lmtool.export.sherpa import SherpaTarget, Symbols, sherpa_graph
from lmtool.runtime.asr import Rescorer, Weights, kenlm
from lmtool.runtime.engines.onnx_runtime import onnxruntime, session_options
from lmtool.runtime.vocabulary.ids import END, UNKNOWN

from .comparison import as_ids
from .workloads import Texts, in_chunks

LIST_SIZE, SHERPA_BEAM = 10, 4
Timed = Callable[[Texts], None]


def rescorer(lm: LanguageModel) -> Timed:
    best = Rescorer(lm, Weights(0.5)).best

    def work(texts: Texts) -> None:
        for hypotheses in in_chunks(texts, LIST_SIZE):
            best([(text, 0.0) for text in hypotheses])

    return work


def kenlm_words(lm: LanguageModel) -> Timed:
    model = kenlm.Model(lm.path)

    def work(texts: Texts) -> None:
        state = kenlm.State()
        for text in texts:
            model.BeginSentenceWrite(state)
            for word in [*text.split(), "</s>"]:
                model.BaseScore(state, word, state)

    return work


def kenlm_sentences(lm: LanguageModel) -> Timed:
    model = kenlm.Model(lm.path)

    def work(texts: Texts) -> None:
        for text in texts:
            model.score(text)

    return work


def pyctcdecode_words(lm: LanguageModel) -> Timed:
    from lmtool.runtime.asr.pyctcdecode import CtcLanguageModel

    model = CtcLanguageModel(lm)

    def work(texts: Texts) -> None:
        for text in texts:
            state = model.get_start_state()
            for word in text.split():
                _, state = model.score(state, word)
            model.score(state, "", is_last_word=True)

    return work


def flashlight_words(lm: LanguageModel) -> Timed:
    from lmtool.runtime.asr.flashlight import WordLM

    entries = [*lm.vocabulary.tokens]
    entries[UNKNOWN] = "unseenword"
    return _flashlight(WordLM(lm, entries), lambda text: lm.vocabulary.encode(text.split()))


def flashlight_letters(lm: LanguageModel) -> Timed:
    from lmtool.runtime.asr.flashlight import TokenLM

    letters = f"{ascii_lowercase}' "
    model = TokenLM(lm, list(letters))
    return _flashlight(model, lambda text: [letters.index(c) for c in text if c in letters])


def _flashlight(model: Any, entries: Callable[[str], list[int]]) -> Timed:
    def work(texts: Texts) -> None:
        for text in texts:
            state = model.start(False)
            for entry in entries(text):
                state, _ = model.score(state, entry)
            model.finish(state)

    return work


def sherpa_online(lm: LanguageModel) -> Timed:
    session = _sherpa_session(lm, "sherpa-online")
    zeros = np.zeros((1, 1, session.get_inputs()[1].shape[-1]), np.float32)

    names = [output.name for output in session.get_outputs()]

    def work(texts: Texts) -> None:
        for ids in as_ids(lm, texts):
            h = c = zeros
            for token, target in zip([END, *ids], ids, strict=False):
                log_probs, h, c = session.run(names, {"x": np.array([[token]]), "h0": h, "c0": c})
                log_probs.item(target)

    return work


def sherpa_offline(lm: LanguageModel) -> Timed:
    session = _sherpa_session(lm, "sherpa-offline")

    def work(texts: Texts) -> None:
        for beam in in_chunks(as_ids(lm, texts), SHERPA_BEAM):
            lengths = np.array([len(ids) - 1 for ids in beam])
            x = np.zeros((len(beam), lengths.max()), np.int64)
            for row, ids in zip(x, beam, strict=True):
                row[: len(ids) - 1] = ids[:-1]
            session.run(None, {"x": x, "x_lens": lengths})

    return work


def _sherpa_session(lm: LanguageModel, target: SherpaTarget) -> onnxruntime.InferenceSession:
    graph = sherpa_graph(lm.file, Symbols(list(range(len(lm.vocabulary))), END), target)
    return onnxruntime.InferenceSession(graph, session_options(), ["CPUExecutionProvider"])
