"""`Completer`: completion and correction of words, which learn from the user."""

import math
from heapq import nlargest
from os import PathLike
from typing import NamedTuple

import numpy as np

from ..arguments import string, whole_number
from ..errors import InputError
from ..lazy import lazy
from ..model import LanguageModel
from ..prediction import Candidate
from ..prediction.context import APOSTROPHES, follow_case, split_at_cursor
from ..prediction.correction import Corrector, Keys, corrector_of, is_word
from ..prediction.correction_costs import LONGEST
from ..text.characters import HAN, compiled, fold_apostrophes, has_han
from .memory import UserMemory
from .own_words import IMPORTED_SHARE, PAIR_SHARE, OwnWords, lowered, unaccented
from .user_file import LONGEST_TEXT, Entry
from .word_lists import import_words

SPARE = 3  # further candidates that the user's counts may lift into view
# A word that begins before the model's own last word does is partly typed, and so much likelier.
BEGUN_LIFT = 30
# The probabilities from which `autocorrect` replaces a string that is no word, and a word.
SURE, SURE_OF_A_WORD = 0.75, 0.9
# A word with a capital inside a sentence is often a name or an acronym. It gains the first of
# these, and a correction that is no name loses the second.
NAME_BONUS, NO_NAME = 4.0, 3.0
# A completion with a slip is looked for only if an exact one is less likely than this.
EXACT_ENOUGH = -7.0
SHORTEST_WITH_A_SLIP = 3
UNFINISHED = 3.3  # a slip's extra cost in a completion, where many more words compete


class Correction(NamedTuple):
    """Replace `typed`, with which the text ends, by `text`."""

    typed: str
    text: str


class Completer:
    """Completes and corrects words by the model, mixed with the user's own words and pairs.

    Args:
        lm: Any model.
        user_file: Where to keep what is learned, or a `UserMemory` to share. By default nothing
            is stored.

    Attributes:
        learning: Whether `learn` has any effect. Turn it off for private fields.
    """

    def __init__(
        self, lm: LanguageModel, user_file: str | PathLike[str] | UserMemory | None = None
    ) -> None:
        self._lm = lm
        self.memory = user_file if isinstance(user_file, UserMemory) else UserMemory(user_file)
        self.learning = True
        self._own = OwnWords(lm, self.memory)

    def complete(self, text: str, k: int = 5, *, slips: bool = True) -> list[Candidate]:
        """Return the `k` likeliest words at the end of `text`, whose last may be half typed.

        With `slips`, a word need not begin with quite what was typed, and pays for the difference.
        """
        k = whole_number(k, "k", 1)
        self.memory.refresh()
        candidates = self._complete_exactly(text, k)
        before, prefix = split_at_cursor(text)
        is_settled = len(candidates) == k and candidates[-1].log_prob > EXACT_ENOUGH
        if self._lm.predictor.parts.in_pieces:  # Their search costs ten times as much.
            is_settled = bool(candidates) and candidates[0].log_prob > 1.5 * EXACT_ENOUGH
        if not slips or is_settled or len(prefix) < 2 or not self._may_correct(prefix):
            return candidates
        typed = lowered(prefix)
        scores = self._scores(prefix, before, unfinished=len(typed) >= SHORTEST_WITH_A_SLIP)
        offered = {lowered(word) for word, _ in candidates}
        for word in nlargest(k + len(offered), scores, key=scores.__getitem__):
            # So few letters are an edit away from everything, so only a mark may be missing.
            fits = len(typed) >= SHORTEST_WITH_A_SLIP or unaccented(word).replace("'", "") == typed
            if fits and word not in offered and not word.startswith(typed):
                candidates.append(Candidate(self._write(word, prefix), scores[word] - UNFINISHED))
        return nlargest(k, candidates, key=lambda candidate: candidate.log_prob)

    def insert(self, text: str, word: str) -> str:
        """Return `text` with its half-typed word replaced by a `word` from `complete`."""
        start = len(split_at_cursor(text)[0])
        for tail in _tails(text):
            if not has_han(tail) and unaccented(word).startswith(unaccented(tail)):
                return text[: -len(tail)] + word
        return text[:start] + word

    def correct(self, word: str, context: str = "", k: int = 3) -> list[Candidate]:
        """Return the `k` words that were likeliest meant by `word`. A right word comes first.

        `log_prob` is the probability that the candidate was meant. `word` may be two words, if
        the space between them is in doubt.
        """
        word, context = string(word, "word"), string(context, "context")
        k = whole_number(k, "k", 1)
        self.memory.refresh()
        start, typed, end = _peel(word)
        if not self._may_correct(typed):
            return [Candidate(word, 0.0)] if word.strip() else []
        scores = self._scores(typed, context + start, unfinished=False)
        values = np.fromiter(scores.values(), float) * self._corrector.keyboard.costs.sharpness
        log_probs = dict(zip(scores, (values - np.logaddexp.reduce(values)).tolist(), strict=True))
        return [
            Candidate(start + self._write(meant, typed) + end, log_probs[meant])
            for meant in nlargest(k, scores, key=scores.__getitem__)
        ]

    def autocorrect(self, text: str) -> Correction | None:
        """Return what to change at the end of `text`, if that is sure enough not to ask.

        Call it when a word is finished, before adding the space or the punctuation that ends it.
        """
        before, word = split_at_cursor(text)
        if not _stands_alone(before):  # It is part of an address, a path or a compound.
            return None
        if word.endswith(tuple(APOSTROPHES)) and not before.endswith(tuple("'‘")):
            return None  # It was cut short on purpose, as "goin'" is.
        earlier, last = split_at_cursor(before[:-1] if before.endswith(" ") else "")
        asked = [(word, before)]
        if last and word and _stands_alone(earlier) and self._may_join(lowered(last + word)):
            asked.insert(0, (f"{last} {word}", earlier))
        for typed, context in asked:
            for meant, log_prob in self.correct(typed, context, 1):
                is_new = meant != typed and (typed == word or " " not in meant)
                if len(typed) == 1 and lowered(meant) != lowered(typed):
                    continue  # A letter alone may be "plan b", or "u" for "you".
                is_real = all(map(self._corrector.is_real, lowered(typed).split(" ")))
                if is_new and log_prob >= math.log(SURE_OF_A_WORD if is_real else SURE):
                    return Correction(typed, meant)
        return None

    def learn(self, word: str, context: str = "") -> None:
        """Remember a word that the user chose or typed out after `context`.

        Anything with a digit in it is left out, since it may be a code or an amount.
        """
        word, context = _cleaned(word), string(context, "context")
        if not self.learning or not word or any(map(str.isdigit, word)):
            return
        after = _last_word(context)
        is_shouted = word.isupper() and split_at_cursor(context.rstrip(" "))[1].isupper()
        if not after and word[1:].islower() and (old := self.memory.get(Entry(word))):
            word = old.text  # The capital may only mark the start of a sentence.
        elif word.lower() in self._lm.vocabulary and (is_shouted or (word.istitle() and not after)):
            word = self._corrector.spell(word.lower())
        self.memory.learn(dict.fromkeys([Entry(word), Entry(word, after=after)]))

    def add_word(self, word: str) -> None:
        """Add to the user's dictionary."""
        self.memory.add([Entry(_cleaned(word))])

    def import_words(self, path: str | PathLike[str], encoding: str = "utf-8") -> int:
        """Add a list of words, or a text dictionary of Rime or libime. Return how many it has."""
        return import_words(self.memory, self._lm, path, encoding)

    def forget(self, word: str) -> bool:
        """Remove a learned, added or imported word, and return whether it was remembered."""
        return self.memory.forget(_cleaned(word))

    @lazy
    def _corrector(self) -> Corrector:
        return corrector_of(self._lm)

    def _complete_exactly(self, text: str, k: int) -> list[Candidate]:
        if not len(self.memory):
            return self._lm.complete(text, k)
        modelled = self._lm.complete(text, k + SPARE)
        before, prefix = split_at_cursor(text)
        after = _last_word(before)
        spellings = {lowered(word): word for word, _ in reversed(modelled)}
        own = {word: self._own.share(word, after) for word in spellings}
        for tail in prefix, *_tails(text):
            earlier = _last_word(text[: len(text) - len(tail)])
            for entry in self._own.beginning(tail, earlier, k + SPARE):
                # Chinese has no word to replace, so a candidate is what is still to come.
                word = entry.text[len(tail) :] if has_han(tail) else _own_case(entry.text, tail)
                share = self._own.share(entry.text, earlier) or IMPORTED_SHARE
                if tail != prefix:
                    share = min(share * BEGUN_LIFT, max(share, PAIR_SHARE))
                own[lowered(word)] = max(share, own.get(lowered(word), 0.0))
                if (entry.added and entry.uses) or lowered(word) not in spellings:
                    spellings[lowered(word)] = word
        own.pop("", None)
        model_share = self._own.model_share(after)
        for word, log_prob in modelled:
            own[lowered(word)] += model_share * math.exp(log_prob)
        best = nlargest(k, filter(own.get, own), key=own.__getitem__)
        return [Candidate(spellings[word], min(0.0, math.log(own[word]))) for word in best]

    def _may_correct(self, typed: str) -> bool:
        """Whether it is one or two words in the model's script, and neither is the user's own."""
        words = lowered(typed).split(" ")
        return (
            len(words) <= 2
            and len(lowered(typed)) <= LONGEST
            and not has_han(typed)
            and all(is_word(word) and not self._own.has(word) for word in words)
            and not any(map(self._corrector.is_foreign, words))
        )

    def _may_join(self, word: str) -> bool:
        in_pieces = self._lm.predictor.parts.in_pieces
        return in_pieces or self._corrector.knows(word) or self._own.has(word)

    def _scores(self, typed: str, context: str, *, unfinished: bool) -> dict[str, float]:
        """Return ln P(word, and that it was typed so) for words in lower case."""
        word, ending = lowered(typed), ""
        if word.endswith("'s") and not self._corrector.knows(word):
            word, ending = word[:-2], "'s"
        own = self._own.like(word, _last_word(context), unfinished)
        keys = Keys(word, typed != typed.lower(), unfinished)
        guesses, scores = self._corrector.search(context, keys, own)
        starts_sentence = context.rstrip(" ")[-1:] in "\n.!?"
        inner = typed[starts_sentence:]
        is_shouted = typed.isupper() and self._corrector.knows(word)
        if inner != inner.lower() and not is_shouted:
            scores[0] += NAME_BONUS
            if not typed.isupper():
                is_name = [self._corrector.is_name(g.word) or g.word in own for g in guesses[1:]]
                scores[1:] -= NO_NAME * np.logical_not(is_name)
        pairs = zip(guesses, scores.tolist(), strict=True)
        return {guess.word + ending: score for guess, score in pairs if score > -math.inf}

    def _write(self, word: str, typed: str) -> str:
        """Spell a lower-case word as usual, with the typed capitals and kind of apostrophe."""
        if word == lowered(typed):
            is_i = word.partition("'")[0] == "i" and self._corrector.spell("i") == "I"
            return "I" + typed[1:] if is_i else typed
        spelling = self._own.spelling(word) or self._corrector.spell(word)
        if self._corrector.knows(word) and not self._own.is_listed(word):
            spelling = self._corrector.spell(word)  # It may have been learned from a title.
        if "’" in typed:
            spelling = spelling.replace("'", "’")
        # After a slip, the typed capitals no longer line up with the word's letters.
        return _own_case(spelling, typed if typed.isupper() else typed[:1])


def _cleaned(word: str) -> str:
    if not isinstance(word, str):
        raise InputError(f"Expected a word, not {word!r:.60}.")
    return fold_apostrophes(word.strip())


def _own_case(word: str, typed: str) -> str:
    """`follow_case`, but a word such as "iPhone" keeps its spelling unless all is in capitals."""
    is_shouted = len(typed) > 1 and typed.isupper()
    has_inner_capitals = word[1:] != word[1:].lower() and " " not in word
    return word if has_inner_capitals and not is_shouted else follow_case(word, typed)


def _peel(word: str) -> tuple[str, str, str]:
    """Return the spaces and punctuation before a word, the word, and those after it."""
    marks = " \t\r\n\"'“”‘’()[].,!?;:…"
    start, end = len(word) - len(word.lstrip(marks)), len(word.rstrip(marks))
    return word[:start], word[start:end], word[max(start, end) :]


def _stands_alone(before: str) -> bool:
    """Whether a word after this text follows a space, or opening quotes that do."""
    last = before[-8:].rstrip("\"'“‘([")[-1:]
    return not last or last.isspace()


def _tails(text: str) -> list[str]:
    """Return the ends of `text`, longer than its last word, with which a user's word may begin.

    Such a word may hold punctuation or a space, as "COVID-19" and "New York" do, or be Chinese.
    """
    text = text[-LONGEST_TEXT:]
    starts = [match.start() for match in compiled(rf"(?<!\w)\w|[{HAN}]").finditer(text)]
    last = len(split_at_cursor(text)[0])
    return [text[start:] for start in starts[-6:] if start < last]


def _last_word(text: str) -> str:
    """Return the word before the cursor, unless punctuation follows it or it has a digit.

    Of Chinese, that is the last two characters.
    """
    text = text[-200:].rstrip(" ")
    if has_han(text[-1:]):
        return text[-2:] if has_han(text[-2:-1]) else text[-1]
    word = lowered(split_at_cursor(text)[1])
    return "" if any(map(str.isdigit, word)) else word
