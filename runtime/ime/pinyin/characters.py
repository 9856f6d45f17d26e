"""Any Chinese model as a model of characters, which is what the search extends by."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...engines.interface import Floats, Ids
from ...scorer import Scorer, Token
from ...state import State
from ...text.characters import MARKER, han_runs
from ...vocabulary.ids import UNKNOWN, Vocabulary

# ln P(one particular character | <unk>)
UNKNOWN_CHARGE = -8.0
# `WordsByCharacter` has an array [longest token, tokens]. A token longer than this is left out of
# it, since it is no word but a line that was never segmented.
LONGEST_TOKEN = 64


class CharacterModel(Protocol):
    """A *cursor* is the model's own record of a place in a text."""

    ranks: Ids  # of each unit's character by frequency, or 0 if the model is always to be asked

    def start(self, state: State) -> Any:
        """Return the cursor at a state."""

    def after(self, cursor: Any, character: str) -> Any:
        """Return the cursor after a Han character."""

    def after_tokens(self, cursor: Any, tokens: Sequence[Token]) -> Any:
        """Return the cursor after whole tokens, such as punctuation."""

    def log_probs(self, cursors: Sequence[Any], low: int, high: int, common: int) -> Floats:
        """Return ln P(character | cursor) [B, high − low] for a range of units.

        A character whose rank is `common` or more may get its `rough_log_prob` instead.
        """

    def token_log_probs(self, cursors: Sequence[Any], ids: Sequence[int]) -> Floats:
        """Return ln P(token | cursor) [B, K] for whole tokens."""


def rough_log_prob(ids: Any) -> Any:
    """Return about ln P(token) with no context. Ids are ranks, so Zipf's law gives it."""
    return -1.1 * np.log(ids) - np.minimum(ids, 6000) / 1200


def han_tokens(vocabulary: Vocabulary) -> list[tuple[str, int]]:
    """Return the text and id of the tokens that are all Han, sorted."""
    is_han = han_runs().fullmatch
    texts = ((token.removeprefix(MARKER), number) for token, number in vocabulary.ids.items())
    return sorted(pair for pair in texts if is_han(pair[0]) and len(pair[0]) <= LONGEST_TOKEN)


def character_model(
    scorer: Scorer, tokens: list[tuple[str, int]], characters: Sequence[str]
) -> CharacterModel:
    """Return the model whose `han_tokens` are `tokens`, for units with these `characters`."""
    single = all(len(text) == 1 for text, _ in tokens)
    return (TokenPerCharacter if single else WordsByCharacter)(scorer, tokens, characters)


class TokenPerCharacter:
    """Each character is a token, so a cursor is a state."""

    def __init__(
        self, scorer: Scorer, tokens: list[tuple[str, int]], characters: Sequence[str]
    ) -> None:
        self._scorer = scorer
        self._ids = dict(reversed(tokens))
        self._unit_ids = np.array([self._ids.get(character, UNKNOWN) for character in characters])
        self.ranks = self._unit_ids.copy()
        # Ids are ranks in the first training text, and say nothing of a later text's characters.
        for number, table in enumerate(scorer.tables):
            if number or table.uses_unigrams:
                self.ranks[table.unigrams[self._unit_ids] > 0] = 0
        self._questions = cache(self._question)

    def start(self, state: State) -> State:
        return state

    def after(self, cursor: State, character: str) -> State:
        return self._scorer.read(cursor, [self._ids.get(character, UNKNOWN)])

    def after_tokens(self, cursor: State, tokens: Sequence[Token]) -> State:
        return self._scorer.read(cursor, tokens)

    def log_probs(self, cursors: Sequence[State], low: int, high: int, common: int) -> Floats:
        asked, places, is_asked, charges = self._questions(low, high, common)
        log_probs = self._scorer.log_probs(cursors, asked).take(places, 1)
        log_probs *= is_asked
        log_probs += charges
        return log_probs

    def token_log_probs(self, cursors: Sequence[State], ids: Sequence[int]) -> Floats:
        return self._scorer.log_probs(cursors, np.array(ids))

    def _question(self, low: int, high: int, common: int) -> tuple[Ids, Ids, Floats, Floats]:
        """Plan `log_probs` for a range of units.

        Returns the ids to ask the model about, and for each unit its place among them, a factor
        and a charge. A unit scores factor × the model's answer + charge. For a rare character the
        factor is 0, and the charge is its `rough_log_prob`.
        """
        ids = self._unit_ids[low:high]
        is_asked = self.ranks[low:high] < common
        asked, places = np.unique(np.where(is_asked, ids, UNKNOWN), return_inverse=True)
        charges = np.where(is_asked, UNKNOWN_CHARGE * (ids == UNKNOWN), rough_log_prob(ids))
        return asked, places, is_asked.astype(np.float32), charges.astype(np.float32)


class _Unfinished(NamedTuple):
    """The words that began at `state` and go on from `letters`: a range of the sorted words."""

    state: State
    letters: str
    first: int
    probabilities: NDArray[np.float64]


class _Place(NamedTuple):
    """A word ends here with probability `ended`, leaving `state`. Otherwise one goes on."""

    state: State
    ended: float
    unfinished: list[_Unfinished]


class WordsByCharacter:
    """Tokens are words. A character's probability is that of all the words that go on with it."""

    def __init__(
        self, scorer: Scorer, tokens: list[tuple[str, int]], characters: Sequence[str]
    ) -> None:
        self._scorer = scorer
        self._words = [text for text, _ in tokens]
        self._ids = np.array([number for _, number in tokens])
        codes = np.array(self._words).view(np.uint32).reshape(len(tokens), -1)
        units = np.array(list(map(ord, characters)))
        alphabet = np.union1d(codes, units)
        self.ranks = np.zeros(len(characters), np.int64)
        self._size = len(alphabet)
        self._letters = alphabet.searchsorted(codes.T)  # [longest word, words]
        self._columns = alphabet.searchsorted(units)
        # A whole distribution is too large to keep with every cursor.
        self._next_words = lru_cache(maxsize=64)(self._distribution)

    def start(self, state: State) -> _Place:
        return _Place(state, 1.0, [])

    def after(self, cursor: _Place, character: str) -> _Place:
        fresh, unknown = self._next_words(cursor.state)
        endings: list[tuple[float, State, int]] = [(cursor.ended * unknown, cursor.state, UNKNOWN)]
        unfinished = []
        for branch, share in (fresh, cursor.ended), *((old, 1.0) for old in cursor.unfinished):
            letters = branch.letters + character
            low, middle, high = (
                bisect_left(self._words, letters + tail) for tail in ("", "\0", "\U0010ffff")
            )
            own = branch.probabilities[low - branch.first : high - branch.first] * share
            endings += [(own[n - low], branch.state, int(self._ids[n])) for n in range(low, middle)]
            if middle < high:
                unfinished.append(_Unfinished(branch.state, letters, middle, own[middle - low :]))
        ended = sum(probability for probability, _, _ in endings)
        total = ended + sum(branch.probabilities.sum() for branch in unfinished)
        _, state, token = max(endings, key=lambda ending: ending[0])
        unfinished = [b._replace(probabilities=b.probabilities / total) for b in unfinished]
        return _Place(self._scorer.read(state, [token]), ended / total, unfinished)

    def after_tokens(self, cursor: _Place, tokens: Sequence[Token]) -> _Place:
        return self.start(self._scorer.read(cursor.state, tokens))

    def log_probs(self, cursors: Sequence[_Place], low: int, high: int, common: int) -> Floats:
        rows = []
        for cursor in cursors:
            fresh, unknown = self._next_words(cursor.state)
            row = (self._by_character(fresh) + unknown) * cursor.ended
            rows.append(sum(map(self._by_character, cursor.unfinished), row))
        log_probs: Floats = np.log(np.array(rows)[:, self._columns[low:high]]).astype(np.float32)
        return log_probs

    def token_log_probs(self, cursors: Sequence[_Place], ids: Sequence[int]) -> Floats:
        ended = np.log(np.array([[cursor.ended + 1e-30] for cursor in cursors], np.float32))
        log_probs = self._scorer.log_probs([cursor.state for cursor in cursors], np.array(ids))
        return log_probs + ended

    def _by_character(self, branch: _Unfinished) -> NDArray[Any]:
        letters = self._letters[len(branch.letters), branch.first :][: len(branch.probabilities)]
        return np.bincount(letters, branch.probabilities, self._size)

    def _distribution(self, state: State) -> tuple[_Unfinished, float]:
        """Return the words that may begin at `state`, and the chance of an unknown character."""
        whole = self._scorer.log_probs([state])[0]
        words = np.exp(whole[self._ids]).astype(np.float64)
        return _Unfinished(state, "", 0, words), float(np.exp(whole.item(UNKNOWN) + UNKNOWN_CHARGE))
