"""What a recogniser hands over: hypotheses, and the spoken words in their text."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..text.characters import HAN, MARKER, compiled, fold_apostrophes, fold_width
from ..text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from .lattice import Lattice

# Stands for the -inf that decoders pad a beam with, which JSON cannot hold.
LOWEST_SCORE = -1e30
# What an unknown word costs in nats, beyond the cost of `<unk>`: one word in a million. A charge
# for each letter would have a long name lose to any two known words that sound like it.
UNKNOWN_COST = 14.0

Splitter = Callable[[str], list[str]]

_NOTHING: Mapping[str, object] = MappingProxyType({})
# [noise], <sil>, <|0.00|>, {breath}, ⁇, ++COUGH++, !SIL, %HESITATION, and the (2) of "read(2)".
_MARKUP = (
    r"\[[^\[\]]{1,40}\]|<(?!\s)[^<>]{1,40}(?<!\s)>|\{[^{}\s]{1,40}\}|⁇"
    r"|(?<!\S)(?:\+\+?[A-Za-z]+\+\+?|[!%][A-Z_]{3,}|!sil)(?!\S)|(?<=[A-Za-z])\([0-9]\)(?!\S)"
)
_SIGN_OF_MARKUP = re.compile(rf"[\[<{{+!%(@#⁇{MARKER}]")
# The markup that stands for something: a word that the recogniser lacks, or a gap between words.
_MEANINGS = {"<unk>": " <unk> ", "[unk]": " <unk> ", "⁇": " <unk> ", "<space>": MARKER}


class Hypothesis(NamedTuple):
    """A transcript and the recogniser's score for it. Higher is better.

    `fields` is whatever else the file said about it, which is written back unchanged.
    """

    text: str
    score: float
    fields: Mapping[str, object] = _NOTHING


class Utterance(NamedTuple):
    """The hypotheses for one stretch of speech.

    `context` is text that came before it. If the hypotheses are the best paths of a `lattice`,
    rescoring searches that for more.
    """

    id: str
    hypotheses: Sequence[Hypothesis]
    reference: str | None = None
    context: str | None = None
    fields: Mapping[str, object] = _NOTHING
    lattice: "Lattice | None" = None

    @property
    def first_pass(self) -> int:
        """The index of the recogniser's own choice, or 0 if there are no hypotheses."""
        scores = [hypothesis.score for hypothesis in self.hypotheses]
        return scores.index(max(scores)) if scores else 0

    def text(self, index: int) -> str:
        """Return a hypothesis's text. An empty list stands for an empty transcript."""
        return self.hypotheses[index].text if self.hypotheses else ""


def in_order(texts: Sequence[str]) -> list[Hypothesis]:
    """Return hypotheses for texts that came best first, with no scores: 0, -2, -2.67, -3…

    Real scores fall like this: the best stands well clear, and the rest lie ever closer together.
    """
    return [Hypothesis(text, 4 / rank - 4) for rank, text in enumerate(texts, 1)]


def spoken(text: str) -> str:
    """Return what was said, without a recogniser's markup, and with subword pieces joined.

    "!SIL go [noise] home<eos>", "▁go ▁ho me", "go ho@@ me" and "go ho ##me" all say "go home".
    """
    if not _SIGN_OF_MARKUP.search(text):
        return text
    text = compiled(_MARKUP).sub(lambda found: _MEANINGS.get(found[0].lower(), " "), text)
    if MARKER in text:
        text = "".join(text.split()).replace(MARKER, " ").replace("<unk>", " <unk> ")
    return compiled(r"@@ | ##(?=\w)").sub("", text)


def split_words(text: str) -> list[str]:
    """Return each Han character and each other word as written, with only case and width folded."""
    text = text.lower()
    if text.isascii():
        return text.split()
    text = unicodedata.normalize("NFC", fold_apostrophes(fold_width(text)))
    return compiled(rf"[{HAN}]|[^\s{HAN}]+").findall(text)


def word_splitter(
    tokenizer: Tokenizer, *, as_written: bool = False, numbers: Literal["spell"] | None = None
) -> Splitter:
    """Return a function that gives the words in which errors and lengths are counted.

    They are Han characters and other words, whatever the model's own tokens are. Markup and
    punctuation are dropped, and numbers and script are rewritten as the model's text was.
    """
    if as_written:
        return split_words
    settings = replace(
        tokenizer.settings,
        tokens="auto",
        pretokenized=False,
        case="fold",
        width="fold",
        punctuation="drop",
        contractions="keep",
        numbers=numbers or tokenizer.settings.numbers,
        user_words=(),
        subword_model=b"",
    )
    tokenize = Tokenizer(settings).tokenize

    def split(text: str) -> list[str]:
        words = tokenize(spoken(text))
        if text.isascii() or text.isalnum():
            return words
        return [word for word in words if len(word) > 1 or word.isalnum()]  # not ♪ or €

    return split
