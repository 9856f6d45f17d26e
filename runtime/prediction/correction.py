"""The words that may have been meant by what was typed.

This is a noisy channel: a word's score is its log-probability after the context, less the cost
of the edits that would turn it into the typed keys.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import filterfalse
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..engines.interface import Floats, Ids
from ..state import State
from ..text.characters import has_han
from ..vocabulary.ids import UNKNOWN
from .correction_costs import (
    ABOVE_THE_SPACE_BAR,
    LONGEST,
    Costs,
    Habits,
    Keyboard,
    Spellings,
    encode,
    plain,
)
from .parts import Role

if TYPE_CHECKING:
    from ..model import LanguageModel

NEAR_WORDS = 32  # how many of the vocabulary's words get an exact edit cost
MOST_ENDED = 8  # guesses of pieces of which it is asked whether the word ends there
HOPELESS = 3.0  # A guess of several words or tokens is not read from so many nats behind the best.
# Before it is read, a second word is hoped to have a probability of its rank to this power.
HOPE = -0.5
NO_WORD = 8.0  # against "dont", however often the corpus has it
# A corpus has its own typos. A word this rare may be one: see `_is_typo`.
TYPO_RANK = 5000
TYPO, FOR_A_TYPO = 3.0, 4.0  # what it loses, and what the right word gains
POSSESSIVE = 2.5  # against "dog's" for "dogs", which only the next word could settle
LONE_STEM = 7.0  # "don" has nearly all its probability from "don't"
LEAST_WORD = -16.0  # A string of pieces with a lower log-probability is taken for no word.
RAREST_LETTER = 0.0005  # the least share of a letter that belongs to the model's alphabet
OWN_RANK = 1000  # A user's word is trusted as much as the vocabulary's word of this rank.

_PRONOUNS = "i you he she it we they that there who what where how"
_CONTRACTIONS = {
    "'m": "i",
    "'re": "you we they who what",
    "'ve": "i you we they who could should would might must",
    "'ll": _PRONOUNS,
    "'d": _PRONOUNS,
    "'s": "he she it that there here who what where when how let",
    "'t": "can won don doesn didn isn aren wasn weren hasn haven hadn couldn wouldn shouldn mustn "
    "needn ain",
}
_NO_WORDS = {
    stem + clitic[1:] for clitic, stems in _CONTRACTIONS.items() for stem in stems.split()
} - {"its", "lets", "were", "whore", "well", "ill", "hell", "shell", "id", "wed", "shed"}
_DOUBLED = re.compile(r"(.)\1+")
_ENDINGS = re.compile(r"(?:s|e?d|ing|ly|e?r|ness|less)$")
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)*")


class Keys(NamedTuple):
    """What was typed."""

    word: str  # in lower case
    has_capital: bool = False
    unfinished: bool = False  # If so, longer words whose beginning looks like it are guessed too.


class Guess(NamedTuple):
    """A word that may have been meant, or two with a space between them."""

    word: str  # in lower case
    log_prob: float  # only an optimistic estimate while `is_read` is false
    rank: int  # the id of its rarest token, or UNKNOWN if it is outside the vocabulary
    is_read: bool = True


class Corrector:
    """Works on lower-case words. Several threads may share one."""

    def __init__(self, lm: "LanguageModel") -> None:
        self._scorer, self._encoder, self._reader = lm.scorer, lm.encoder, lm.predictor.reader
        self._parts = parts = lm.predictor.parts
        self.keyboard = Keyboard(Costs())
        # Each key of a word asks about the same state.
        self._recent: tuple[State | None, Floats] = None, np.empty(0, np.float32)
        roles = (Role.FIRST_PIECE,) if parts.in_pieces else (Role.WORD, Role.STEM)
        words = [
            (text, token)
            for token, (text, role) in enumerate(zip(parts.texts, parts.roles, strict=True))
            if role in roles and is_word(text)
        ]
        self._tokens: dict[str, list[int]] = {}  # several, if the model keeps case
        for text, token in words:
            self._tokens.setdefault(text, []).append(token)
        # The words whose probability is not simply that of one token.
        self._irregular = {
            text
            for text, token in words
            if parts.roles[token] is not Role.WORD or len(self._tokens[text]) > 1
        }
        self._whole = len(words)  # The words after these are a token and a clitic.
        clitics = {parts.texts[token] for token in parts.endings.ids.tolist()}
        self._contractions = {
            stem + clitic: self._tokens[stem][0]
            for clitic, stems in _CONTRACTIONS.items()
            for stem in stems.split()
            if clitic in clitics and stem in self._tokens
        }
        self._has_possessives = "'s" in clitics
        words += self._contractions.items()
        self._spellings = Spellings([text for text, _ in words])
        self._firsts: Ids = np.array([token for _, token in words], np.int64)
        self._habits = Habits(self._spellings, self._firsts)
        spelling = lm.vocabulary.spelling
        self._names = {
            text
            for text, token in words
            if not (parts.in_pieces or parts.is_upper_case or text.partition("'")[0] == "i")
            and spelling(self._tokens.get(text, [token])[0]).istitle()
        }
        # The letters of the model's language, without those that only a few foreign words have.
        letters = Counter(filter(str.isalpha, "".join(t for t in parts.texts if not has_han(t))))
        least = letters.total() * RAREST_LETTER
        self._alphabet = [letter for letter, count in letters.most_common(40) if count > least]

    def is_foreign(self, word: str) -> bool:
        """Whether the word is in another script than the model's."""
        return set(plain(word)).isdisjoint(self._alphabet)

    def is_name(self, word: str) -> bool:
        """Whether the corpus usually gave the word a capital."""
        return word in self._names

    def knows(self, word: str) -> bool:
        """Whether the vocabulary lists the word."""
        return word in self._tokens or word in self._contractions

    def is_real(self, word: str) -> bool:
        """`knows`, less the contractions that a corpus has without their apostrophe."""
        return self.knows(word) and word not in _NO_WORDS

    def rank(self, word: str) -> float:
        """Return a word's place in the vocabulary, which has the commonest first."""
        if word in self._tokens:
            return self._tokens[word][0]
        return self._contractions.get(word, math.inf)

    def spell(self, word: str) -> str:
        """Return a guess with the capitals that the corpus usually gave it."""
        if " " in word:
            return " ".join(map(self.spell, word.split(" ")))
        stem, mark, clitic = (word, "", "") if word in self._tokens else word.partition("'")
        if stem not in self._tokens:
            return word
        if self._parts.is_upper_case:
            return word.capitalize() if word.partition("'")[0] == "i" else word
        return self._parts.spell((self._tokens[stem][0],)) + mark + clitic

    def search(
        self, context: str, keys: Keys, own: Mapping[str, float]
    ) -> tuple[list[Guess], NDArray[np.float64]]:
        """Return guesses and their scores. The first guess is the typed word itself.

        `own` has the log-probabilities of the user's words that look like the typed one.
        """
        typed, _, unfinished = keys
        state = self._reader.state(context)
        recent, log_probs = self._recent
        if recent is not state:
            log_probs = self._scorer.log_probs([state])[0]
            self._recent = state, log_probs
        found = {typed: self._as_typed(typed, log_probs)}
        for guess in *self._near(typed, log_probs, unfinished), *self._made_up(typed, log_probs):
            found.setdefault(guess.word, guess)
        for word, log_prob in own.items():
            if word not in found or found[word].log_prob < log_prob or not found[word].is_read:
                found[word] = Guess(word, log_prob, OWN_RANK)
        guesses = list(found.values())
        scores = self.scores(keys, guesses)
        (self._read_pieces if self._parts.in_pieces else self._read_words)(state, guesses, scores)
        return guesses, scores

    def scores(self, keys: Keys, guesses: list[Guess]) -> NDArray[np.float64]:
        """Return the score of each guess, under the present `keyboard`."""
        (typed, has_capital, unfinished), costs = keys, self.keyboard.costs
        words, log_probs, ranks, _ = zip(*guesses, strict=True)
        habits = self._habits.of(typed)
        edits = self.keyboard.distances(typed, encode(words), habits, unfinished=unfinished)
        slips = [costs.slip] * len(words)
        doubt, is_no_word = 0.0, typed in _NO_WORDS
        for place, word in enumerate(words[1:], 1):
            if is_no_word and word.replace("'", "") == typed:
                slips[place] -= FOR_A_TYPO
                doubt = NO_WORD
            elif ranks[0] > TYPO_RANK and _is_typo(typed, word, ranks[0] / ranks[place]):
                slips[place] -= FOR_A_TYPO
                doubt = max(doubt, TYPO)
            elif word[-2:] == "'s" and not self.knows(word):
                slips[place] += POSSESSIVE
        scores: NDArray[np.float64] = np.subtract(log_probs, slips) - edits
        scores[0] = log_probs[0] + costs.caution * (ranks[0] != UNKNOWN) - doubt
        if ranks[0] == UNKNOWN:
            scores[0] += sum(map(self._unknown_score, filterfalse(self.knows, typed.split())))
        if not has_capital:
            scores -= [costs.name * (word in self._names) for word in words]
        rarities = np.log(np.maximum(ranks, OWN_RANK) / OWN_RANK)
        scores[0] -= costs.typed_rarity * rarities[0]
        scores[1:] -= costs.rarity * rarities[1:]
        return scores

    def _unknown_score(self, word: str) -> float:
        costs = self.keyboard.costs
        stem = _ENDINGS.sub("", word)
        is_inflected = 3 < len(stem) < len(word) and (self.knows(stem) or self.knows(stem + "e"))
        spelling = costs.unknown_letters * self._habits.log_prob(word)
        return costs.unknown + spelling + costs.inflected * is_inflected

    def _as_typed(self, typed: str, log_probs: Floats) -> Guess:
        words = typed.split(" ")
        if self._parts.in_pieces:
            return Guess(typed, 0.0, OWN_RANK, is_read=False)
        if typed in self._tokens:
            return self._listed(typed, log_probs)
        if plain(typed) in self._tokens:  # Nobody types an accent by accident.
            return self._listed(plain(typed), log_probs)._replace(word=typed)
        if all(map(self.knows, words)):
            return Guess(typed, 0.0, int(max(map(self.rank, words))), is_read=False)
        first = self._tokens.get(words[0], [UNKNOWN])[0]
        return Guess(
            typed, log_probs.item(first) + log_probs.item(UNKNOWN) * (" " in typed), UNKNOWN
        )

    def _listed(self, word: str, log_probs: Floats) -> Guess:
        token, *others = tokens = self._tokens[word]
        log_prob = np.logaddexp.reduce(log_probs[tokens]) if others else log_probs.item(token)
        is_stem = self._parts.roles[token] is Role.STEM
        return Guess(
            word, float(log_prob) - LONE_STEM * is_stem, token, is_read=not self._parts.in_pieces
        )

    def _near(self, typed: str, log_probs: Floats, unfinished: bool) -> Iterator[Guess]:
        """Yield the vocabulary's most promising words."""
        places, costs = self._spellings.near(typed, unfinished=unfinished)
        if len(places) > NEAR_WORDS:
            promise = log_probs[self._firsts[places]] - costs
            places = places[promise.argpartition(-NEAR_WORDS)[-NEAR_WORDS:]]
        firsts, words = self._firsts[places], self._spellings.words
        rows = zip(places.tolist(), firsts.tolist(), log_probs[firsts].tolist(), strict=True)
        for place, first, log_prob in rows:
            if words[place] in self._irregular:
                yield self._listed(words[place], log_probs)
            else:
                yield Guess(words[place], log_prob, first, place < self._whole)

    def _made_up(self, typed: str, log_probs: Floats) -> Iterator[Guess]:
        """Yield the guesses that no list holds: two words, a possessive, or any single edit."""
        if self._parts.in_pieces:
            edited = (word for word in _edits(typed, self._alphabet) if _is_words(word))
            yield from (Guess(word, 0.0, OWN_RANK, is_read=False) for word in edited)
            return
        if len(typed) == LONGEST:
            return
        for cut in range(1, len(typed)):
            first, rest = typed[:cut], typed[cut:]
            if not self.knows(first):
                continue
            token = int(self.rank(first))
            for second in rest, rest[1:] * (rest[0] in ABOVE_THE_SPACE_BAR):
                if self.knows(second):
                    rank = int(self.rank(second))
                    hope = log_probs.item(token) + HOPE * math.log(rank)
                    yield Guess(f"{first} {second}", hope, max(token, rank), is_read=False)
            if rest == "s" and self._has_possessives:
                yield Guess(f"{first}'s", log_probs.item(token), token, is_read=False)

    def _read_words(self, state: State, guesses: list[Guess], scores: NDArray[np.float64]) -> None:
        """Have the model read the promising guesses of several tokens, and rule out the rest."""
        hopes = {place: scores[place] for place, guess in enumerate(guesses) if not guess.is_read}
        scores[list(hopes)] = -np.inf
        for place in sorted(hopes, key=lambda place: (place > 0, -hopes[place])):
            if place and hopes[place] < scores.max() - HOPELESS:
                break
            guess = guesses[place]
            tokens = self._encoder.encode_context(self._in_models_case(guess.word))
            log_prob = sum(self._scorer.walk(state, tokens)[0])
            scores[place] = hopes[place] - guess.log_prob + log_prob
            guesses[place] = guess._replace(log_prob=log_prob, is_read=True)

    def _read_pieces(self, state: State, guesses: list[Guess], scores: NDArray[np.float64]) -> None:
        """`_read_words` for a model of subwords or letters, whose many guesses share one batch."""
        unread = [place for place, guess in enumerate(guesses) if not guess.is_read]
        least = np.delete(scores, unread).max(initial=-np.inf) - HOPELESS
        chosen = [place for place in unread if not place or scores[place] > least]
        scores[list(set(unread) - set(chosen))] = -np.inf
        texts = [self._in_models_case(guesses[place].word) for place in chosen]
        sequences, log_probs = self._encoder.encode_batch(texts)
        log_probs += self._scorer.totals([state] * len(texts), sequences)
        costs = [guesses[place].log_prob for place in chosen] - scores[chosen]
        log_probs += self._endings(state, texts, log_probs - costs)
        is_word_like = (log_probs > LEAST_WORD) | np.equal(chosen, 0)
        scores[chosen] = np.where(is_word_like, log_probs - costs, -np.inf)
        for place, log_prob in zip(chosen, log_probs.tolist(), strict=True):
            guesses[place] = guesses[place]._replace(log_prob=log_prob, is_read=True)

    def _in_models_case(self, word: str) -> str:
        if self._encoder.tokenizer.settings.case == "fold":
            return word
        return word.upper() if self._parts.is_upper_case else self.spell(word)

    def _endings(
        self, state: State, texts: list[str], scores: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return ln P(the word ends) for the first text and the best ones, else minus infinity."""
        endings = np.full(len(texts), -np.inf)
        places = list({0, *scores.argsort()[-MOST_ENDED:].tolist()})
        states = [self._scorer.read(state, self._encoder.encode_context(texts[n])) for n in places]
        going_on = np.exp(self._scorer.log_probs(states)[:, self._parts.endings.ids]).sum(1)
        endings[places] = np.log(np.maximum(1 - going_on, 1e-6))
        return endings


_correctors: "WeakKeyDictionary[LanguageModel, Corrector]" = WeakKeyDictionary()


def corrector_of(lm: "LanguageModel") -> Corrector:
    """Return the model's one corrector, whose index takes a tenth of a second to build."""
    if lm not in _correctors:
        _correctors[lm] = Corrector(lm)
    return _correctors[lm]


def is_word(text: str) -> bool:
    """Whether it is only letters and inner apostrophes, and short enough to correct."""
    return len(text) <= LONGEST and (text.isalpha() or _WORD.fullmatch(text) is not None)


def _is_typo(typed: str, word: str, ratio: float) -> bool:
    """Whether a rare word is a misspelling of `word`, whose rank is `ratio` times better.

    Short words have many real neighbours, such as "dose" and "hopping", so they need more.
    """
    if ratio < 3 or typed[0] != word[0]:
        return False
    if _DOUBLED.sub(r"\1", typed) == _DOUBLED.sub(r"\1", word):  # "reccomend", "untill"
        return len(typed) >= 9 or (len(typed) > 5 and ratio >= 30)
    if len(typed) != len(word):
        return False
    places = [place for place, key in enumerate(typed) if key != word[place]]
    keys, letters = (text[places[0] : places[-1] + 1] for text in (typed, word))
    if len(keys) == 2 and keys == letters[::-1]:  # "wierd", "teh"
        return keys in ("ie", "ei") or ratio >= (20 if len(typed) > 4 else 100)
    # The first vowel is usually stressed, and so easy to hear: "shipping" is no "seperate".
    is_inner_vowel = (
        len(keys) == 1 and 2 < places[0] < len(typed) - 1 and {keys, letters} < set("aei")
    )
    return is_inner_vowel and len(typed) >= 8 and not set(typed[: places[0]]).isdisjoint("aeiou")


def _is_words(text: str) -> bool:
    return len(text) <= LONGEST and all(map(is_word, text.split(" ")))


def _edits(typed: str, alphabet: list[str]) -> Iterator[str]:
    """Yield every string that is one edit away."""
    for cut in range(len(typed) + 1):
        start, rest = typed[:cut], typed[cut:]
        yield start + rest[1:]
        yield start + rest[1:2] + rest[:1] + rest[2:]
        for letter in *alphabet, "'", " ":
            yield start + letter + rest
            yield start + letter + rest[1:]
