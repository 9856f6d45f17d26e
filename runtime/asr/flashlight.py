"""Language models for flashlight-text's decoders, which torchaudio's CTC decoder uses.

Scores are in log10, as those of flashlight's KenLM are, so weights tuned for it carry over.
An object serves one decoder, and must be kept for as long as that decoder is.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from flashlight.lib.text.decoder import LM, LMState
from flashlight.lib.text.dictionary import Dictionary

from ..arguments import string
from ..errors import InputError
from ..model import LanguageModel
from ..state import State
from ..text.characters import MARKER
from .word_scorer import LN_10, WordScorer

_END_INDEX = -1


class _Node(NamedTuple):
    state: State  # after the last whole word
    spelled: str = ""  # the word that has begun since
    advanced: float = 0.0  # the estimate that has been charged for it so far
    score: float = 0.0  # what reaching this node cost


class _Adapter(LM):  # type: ignore[misc]
    """Keeps a node for each of the decoder's states, which cannot hold one themselves."""

    def __init__(
        self, lm: LanguageModel, entries: Dictionary | Sequence[str], context: str
    ) -> None:
        super().__init__()
        if isinstance(entries, Dictionary):
            entries = [entries.get_entry(index) for index in range(entries.index_size())]
        self.context = string(context, "context")
        self._entries = list(entries)
        self._words = WordScorer(lm)
        self._nodes: dict[LMState, _Node] = {}

    def start(self, start_with_nothing: bool) -> LMState:
        """Begin an utterance after `self.context`, and forget the states of the last one."""
        state = self._words.midway if start_with_nothing else self._words.lm.start(self.context)
        root = LMState()
        self._nodes = {root: _Node(state)}
        return root

    def score(self, state: LMState, usr_token_idx: int) -> tuple[LMState, float]:
        """Return the state after an entry of the dictionary, and the entry's score."""
        child = state.child(usr_token_idx)
        if (node := self._nodes.get(child)) is None:
            if not 0 <= usr_token_idx < len(self._entries):
                raise InputError(
                    f"The decoder asked for entry {usr_token_idx}, but the dictionary has "
                    f"{len(self._entries)}. Give WordLM the words, or TokenLM the tokens."
                )
            node = self._nodes[child] = self._extend(
                self._node(state), self._entries[usr_token_idx]
            )
        return child, node.score / LN_10

    def finish(self, state: LMState) -> tuple[LMState, float]:
        """Return a final state, and the score of ending the sentence."""
        node = self._node(state)
        log_prob, after, _ = self._words.word(node.state, node.spelled)
        score = log_prob - node.advanced + self._words.lm.finish(after)
        return state.child(_END_INDEX), score / LN_10

    def _node(self, state: LMState) -> _Node:
        if state not in self._nodes:
            raise InputError(
                "This state is not of the latest utterance. Give each decoder its own LM."
            )
        return self._nodes[state]

    @abstractmethod
    def _extend(self, node: _Node, entry: str) -> _Node:
        """Return what follows `node` by one entry of the decoder's dictionary."""


class WordLM(_Adapter):
    """For a decoder with a lexicon. `words` is its dictionary of words, or their list."""

    def __init__(
        self, lm: LanguageModel, words: Dictionary | Sequence[str], *, context: str = ""
    ) -> None:
        super().__init__(lm, words, context)

    def _extend(self, node: _Node, entry: str) -> _Node:
        log_prob, state, _ = self._words.word(node.state, entry)
        return _Node(state, score=log_prob)


class TokenLM(_Adapter):
    """For a decoder without a lexicon. `tokens` are its letters, subwords or Han characters.

    They need not be the model's own. A word is charged an estimate while it is being spelled, and
    the difference when it ends, so an utterance's scores add up to the model's score for its text.

    Args:
        separator: The token between words. A space and SentencePiece's marker separate them too.
    """

    def __init__(
        self,
        lm: LanguageModel,
        tokens: Dictionary | Sequence[str],
        *,
        separator: str = "|",
        context: str = "",
    ) -> None:
        super().__init__(lm, tokens, context)
        self._entries = [
            e.replace(separator or " ", " ").replace(MARKER, " ") for e in self._entries
        ]

    def _extend(self, node: _Node, entry: str) -> _Node:
        finished, spelled = self._words.split_finished(node.spelled + entry)
        log_prob, state = 0.0, node.state
        for word in finished:
            own, state, _ = self._words.word(state, word)
            log_prob += own
        estimate = self._words.beginning(state, spelled)
        return _Node(state, spelled, estimate, log_prob + estimate - node.advanced)
