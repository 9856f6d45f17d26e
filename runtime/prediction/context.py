"""The text before the cursor: the half-typed word, its case, and the state ahead of it."""

import unicodedata

from ..errors import InputError
from ..scorer import Scorer, Token
from ..state import State
from ..text.characters import compiled, has_han
from ..vocabulary.encoder import Encoder
from ..vocabulary.ids import END

LONGEST_WORD = 64
APOSTROPHES = "'’ʼ"
_AFTER_FULL_STOP = (
    r"[。！？]+[”’」』）]*"
    r"""|(?i:(?=[.!?])(?<!\b[a-hj-z])(?<!\b(?:mr|ms|dr|st))(?<!\bmrs))[.!?]+["'”’)\]_]*(?=\s)"""
)
# A full stop ends the sentence if ln P(</s>) is above this, which spares "etc." and lines of verse.
# A model that never sees punctuation cannot be as sure.
_LEAST_ENDING = {"keep": -0.7, "drop": -6.0}


class ContextReader:
    """Reads the last `reach` to 2 × `reach` characters of a text. Threads may share one."""

    def __init__(self, scorer: Scorer, encoder: Encoder, reach: int) -> None:
        self._scorer, self._encoder, self._reach = scorer, encoder, reach
        self._least_ending = _LEAST_ENDING[encoder.tokenizer.settings.punctuation]
        # The last text, its tokens with None at each full stop, and the state before each token.
        self._recent: tuple[str, list[Token | None], list[State]] = "", [], [scorer.start]

    def window(self, text: str) -> str:
        """Return the part that is read. Its start moves in strides, so that most keys keep it."""
        if not isinstance(text, str):
            raise InputError(f"Expected text as the context, not {text!r:.60}.")
        return text[max(0, len(text) // self._reach - 1) * self._reach :]

    def state(self, text: str) -> State:
        """Return the state after `text`, in which a newline or a full stop ends a sentence."""
        text = self.window(text)
        old_text, old_tokens, states = self._recent
        if text == old_text:
            return states[-1]
        tokens = self._tokens(text)
        pairs = enumerate(zip(tokens, old_tokens, strict=False))
        same = next((n for n, (new, old) in pairs if new != old), min(len(tokens), len(old_tokens)))
        states = states[: same + 1]
        for token in tokens[same:]:
            states.append(self._after(states[-1], token))
        self._recent = text, tokens, states
        return states[-1]

    def _tokens(self, text: str) -> list[Token | None]:
        tokens: list[Token | None] = []
        for number, line in enumerate(text.split("\n")):
            tokens += [END] * bool(number)
            start = 0
            for stop in compiled(_AFTER_FULL_STOP).finditer(line):
                tokens += [*self._encoder.encode_context(line[start : stop.end()]), None]
                start = stop.end()
            tokens += self._encoder.encode_context(line[start:])
        return tokens

    def _after(self, state: State, token: Token | None) -> State:
        if token in (END, None) and self._scorer.begins_sentence(state):
            return state
        if token is None:
            log_prob, ended = self._scorer.step(state, END)
            return ended if log_prob > self._least_ending else state
        return self._scorer.read(state, [token])


def is_letter(character: str) -> bool:
    """Whether it is part of a word, as docs/text.md defines a letter."""
    if character.isascii():
        return character.isalnum()
    in_words = unicodedata.category(character)[0] in "LNM" or character in "\u200c\u200d"
    return in_words and not has_han(character)


def split_at_cursor(text: str) -> tuple[str, str]:
    """Return the text before the last word, and that word if nothing has ended it yet."""
    if not isinstance(text, str):
        raise InputError(f"Expected text, not {text!r:.60}.")
    start, least = len(text), max(0, len(text) - LONGEST_WORD - 1)
    while start > least and (
        is_letter(text[start - 1])
        or (text[start - 1] in APOSTROPHES and start > 1 and is_letter(text[start - 2]))
    ):
        start -= 1
    return text[:start], text[start:]


def follow_case(word: str, prefix: str) -> str:
    """Return `word` in capitals after "TH", and with the capitals of "Th" or "McD" otherwise.

    A word with capitals of its own inside, such as "iPhone", needs none from "Iph".
    """
    if prefix == prefix.lower():
        return word
    if len(prefix.rstrip(APOSTROPHES)) > 1 and prefix.isupper():
        return word.upper()
    if word[1:] != word[1:].lower() and not word.isupper():
        return word
    pairs = zip(word, prefix, strict=False)
    return (
        "".join(own.upper() if key.isupper() else own for own, key in pairs) + word[len(prefix) :]
    )


def is_shouted(text: str) -> bool:
    """Whether the last word of two letters or more is in capitals. "I" and "A" tell nothing."""
    words = (word for word in reversed(text[-LONGEST_WORD:].split()) if _count_cased(word) > 1)
    return next(words, "").isupper()


def _count_cased(word: str) -> int:
    return sum(letter.isupper() or letter.islower() for letter in word)
