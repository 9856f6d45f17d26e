"""A language model for pyctcdecode's beam search."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Self

from pyctcdecode import Alphabet, BeamSearchDecoderCTC
from pyctcdecode.language_model import AbstractLanguageModel

from ..arguments import string
from ..errors import InputError
from ..files.atomic import write_atomically
from ..files.lines import read_whole
from ..model import LanguageModel
from ..state import State
from .transcripts import split_words
from .word_scorer import LN_10, ORDER, WordScorer

_PARAMETERS = "alpha", "beta", "unk_score_offset", "score_boundary"
# A saved decoder: pyctcdecode names the alphabet and the folder, and we the two files in that.
_ALPHABET, _FOLDER, _MODEL, _SETTINGS = (
    "alphabet.json",
    "language_model",
    "model.onnx",
    "attrs.json",
)
_MOST_FILE_BYTES = 1 << 25


class CtcLanguageModel(AbstractLanguageModel):  # type: ignore[misc]
    """Adds `alpha * ln P + beta` for each word, as pyctcdecode's own model does.

    Args:
        unk_score_offset: Added to an unknown word's log10 probability. The model already charges
            such a word for its spelling, so it needs none.
        score_boundary: Whether an utterance is a whole sentence, with a start and an end.
        context: Text that comes before every utterance.
    """

    order = ORDER

    def __init__(
        self,
        lm: LanguageModel,
        alpha: float = 0.5,
        beta: float = 1.5,
        *,
        unk_score_offset: float = 0.0,
        score_boundary: bool = True,
        context: str = "",
    ) -> None:
        self.alpha, self.beta = alpha, beta
        self.unk_score_offset, self.score_boundary = unk_score_offset, score_boundary
        self._words = WordScorer(lm)
        self._context = context
        self._after_context = lm.start(context) if string(context, "context") else None

    def reset_params(self, **params: float) -> None:
        """Change the weights, as the decoder's own `reset_params` asks."""
        for name in params.keys() & _PARAMETERS:
            setattr(self, name, params[name])

    def save_to_dir(self, filepath: str | PathLike[str]) -> None:
        """Write the model and its settings, as the decoder's own `save_to_dir` asks."""
        settings = {name: getattr(self, name) for name in _PARAMETERS} | {"context": self._context}
        write_atomically(Path(filepath, _MODEL), self._words.lm.file.data)
        write_atomically(Path(filepath, _SETTINGS), json.dumps(settings, default=float).encode())

    @classmethod
    def load_from_dir(cls, filepath: str | PathLike[str]) -> Self:
        """Read what `save_to_dir` wrote."""
        lm, path = LanguageModel(Path(filepath, _MODEL), "cpu"), Path(filepath, _SETTINGS)
        text = read_whole(path, _MOST_FILE_BYTES)
        try:
            return cls(lm, **json.loads(text))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Save the decoder again.") from None

    def get_start_state(self) -> State:
        """Return the state before an utterance."""
        words = self._words
        return self._after_context or (words.lm.start() if self.score_boundary else words.midway)

    def score_partial_token(self, partial_token: str) -> float:
        """Estimate what a word that begins so will score, so that no beam gains by not ending it.

        The decoder gives no state here. In Chinese, the word is all of the utterance so far.
        """
        log_prob = self._words.beginning(self.get_start_state(), partial_token)
        return self._weighted(log_prob, partial_token)

    def score(
        self, prev_state: State, word: str, is_last_word: bool = False
    ) -> tuple[float, State]:
        """Return the score of `word`, which may be empty, and the state after it."""
        log_prob, state, oov = self._words.word(prev_state, word)
        log_prob += oov * self.unk_score_offset * LN_10
        if is_last_word and self.score_boundary:
            log_prob += self._words.lm.finish(state)
        return self._weighted(log_prob, word), state

    def _weighted(self, log_prob: float, text: str) -> float:
        return self.alpha * log_prob + self.beta * len(split_words(text))


def build_ctcdecoder(
    labels: Sequence[str], lm: LanguageModel, alpha: float = 0.5, beta: float = 1.5
) -> BeamSearchDecoderCTC:
    """Return a decoder for `labels`, as pyctcdecode's function of this name does for KenLM."""
    alphabet = Alphabet.build_alphabet(list(labels))
    return BeamSearchDecoderCTC(alphabet, CtcLanguageModel(lm, alpha, beta))


def load_ctcdecoder(folder: str | PathLike[str]) -> BeamSearchDecoderCTC:
    """Read a decoder that its `save_to_dir`, or transformers' `save_pretrained`, wrote.

    pyctcdecode's own `load_from_dir` reads only KenLM's files.
    """
    alphabet = Alphabet.loads(read_whole(Path(folder, _ALPHABET), _MOST_FILE_BYTES))
    return BeamSearchDecoderCTC(alphabet, CtcLanguageModel.load_from_dir(Path(folder, _FOLDER)))
