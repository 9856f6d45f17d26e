"""Learning how a corpus usually writes each token that the model sees folded."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from lmtool.runtime.text.characters import (
    MARKER,
    compiled,
    fold_apostrophes,
    fold_width,
    han_runs,
)
from lmtool.runtime.text.settings import TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.text.words import WordSplitter

from .encoding import add_counts

# Where any word would have a capital. A full stop after "Mr" or "Mrs" is no such place.
_OPENING = r"""(?:\n|[!?:“]|\s"|(?<![A-Z][a-z])(?<![A-Z][a-z]{2})\.\s)[^\w\n]{0,4}([^\W\d_]+)"""
# Enough for a word that only ever opens sentences, and too little to outvote any other use.
_OPENING_WEIGHT = 1e-3
_LEAST_VOTERS = 400_000  # the commonest written forms; rarer ones would only cost time


@dataclass
class Surfaces:
    """Words and punctuation as they are written."""

    anywhere: Counter[str] = field(default_factory=Counter)
    opening: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Surfaces") -> None:
        add_counts(self.anywhere, other.anywhere)
        add_counts(self.opening, other.opening)

    @property
    def capitalized(self) -> bool:
        """Whether most sentences start with a capital."""
        return (
            2 * sum(n for word, n in self.opening.items() if word[0].isupper())
            > self.opening.total()
        )


def count_surfaces(sentences: Sequence[str], settings: TextSettings) -> Surfaces:
    text = han_runs().sub(" 0 ", fold_apostrophes("\n" + "\n".join(sentences)))
    if not settings.pretokenized:
        text = unicodedata.normalize("NFC", text)
    # A corpus repeats its words, so splitting only the distinct ones is much less work.
    chunks = Counter(text.split())
    split = _unfolded_splitter(settings)
    anywhere: Counter[str] = Counter()
    for chunk, count in chunks.items():
        for word in split(chunk):
            anywhere[word] += count
    return Surfaces(anywhere, Counter(compiled(_OPENING).findall(text)))


def usual_spellings(
    surfaces: Surfaces, tokenizer: Tokenizer, tokens: Iterable[str]
) -> dict[str, str]:
    """Return token -> spelling, for those `tokens` that are not usually written as they are."""
    settings, tokens = tokenizer.settings, set(tokens)
    votes: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for surface, count in surfaces.anywhere.most_common(max(_LEAST_VOTERS, 4 * len(tokens))):
        opening = min(count, surfaces.opening[surface])
        if settings.width == "fold" and any(map(str.isalnum, surface)):
            surface = fold_width(surface)
        plain = surface.lower() if surface.istitle() and surface != "I" else surface
        for written, weight in ((surface, count - opening), (plain, opening * _OPENING_WEIGHT)):
            for token, spelling in _align(written, tokenizer) if weight else ():
                if token in tokens:
                    votes[token][spelling] += weight
    usual = {token: max(forms, key=forms.__getitem__) for token, forms in votes.items()}
    return {token: spelling for token, spelling in usual.items() if spelling != token}


def _align(written: str, tokenizer: Tokenizer) -> list[tuple[str, str]]:
    """Pair each token of one word with the characters that it came from."""
    folded = tokenizer.normalize(written)
    if not tokenizer.settings.marks_words:
        return [(folded, written)]
    if len(folded) != len(written):
        return []
    if not written[0].isalnum():
        return [(folded, written), (MARKER + folded, MARKER + written)]
    pairs, rest = [], MARKER + written
    for piece in tokenizer.split_prepared(folded):
        pairs.append((piece, rest[: len(piece)]))
        rest = rest[len(piece) :]
    return [(piece, part) for piece, part in pairs if tokenizer.normalize(part) == piece]


def _unfolded_splitter(settings: TextSettings) -> Callable[[str], list[str]]:
    contractions = settings.contractions == "keep" or settings.marks_words
    return WordSplitter(punctuation=True, contractions=contractions, han_runs=False).split
