"""The sections that a Chinese model needs for pinyin. docs/pinyin.md has the formats."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from lmtool.runtime.ime.pinyin.characters import han_tokens
from lmtool.train.corpus.corpus import Corpus

from .dictionary import Word, character_readings, common_words

# A corpus that only quotes a few characters is not Chinese.
LEAST_HAN_SHARE = 0.01
# The lexicon may take this share of a file's size limit. With none, it goes by the network's size.
SHARE_OF_SIZE, BYTES_PER_PARAMETER = 0.06, 0.4
LEAST_BYTES, MOST_BYTES = 20_000, 1_000_000
WORDS_FOR_READINGS = 30_000
RARE_READING = 0.0005
# No dictionary counts these: common ways to read a character that stands alone as a word.
SECOND_READINGS = {
    "de": "地",
    "dei": "得",
    "chang": "长長",
    "shei": "谁誰",
    "xie": "血",
    "huan": "还還",
    "tiao": "调調",
    "tan": "弹彈",
    "shou": "熟",
    "bao": "薄",
    "zhei": "这這",
    "que": "炔",
}
SECOND_READING_SHARE = 0.25

Shares = dict[str, list[tuple[str, float]]]


def pinyin_sections(corpus: Corpus, parameters: int, limit: int | None = None) -> dict[str, object]:
    """Return what pinyin input needs, or nothing for a corpus that is not Chinese.

    `parameters` are the network's, and `limit` is the most bytes that the whole file may take.
    """
    characters: Counter[str] = Counter()
    for token, number in sorted(han_tokens(corpus.vocabulary), key=lambda pair: pair[1]):
        for character in token:
            characters[character] += corpus.counts.item(number)
    if characters.total() < LEAST_HAN_SHARE * len(corpus.train):
        return {}
    allowed = BYTES_PER_PARAMETER * parameters if limit is None else SHARE_OF_SIZE * limit
    budget = min(max(LEAST_BYTES, int(allowed)), MOST_BYTES)
    words = common_words(max(WORDS_FOR_READINGS, budget // 6), characters)
    shares = _shares(words, characters)
    known = set(shares).issuperset
    return {
        "readings": {
            "syllables": _syllables(words, shares),
            "shares": {character: own for character, own in shares.items() if len(own) > 1},
        },
        "lexicon": _lexicon((word for word in words if known(word.text)), shares, budget),
    }


def _shares(words: list[Word], characters: Iterable[str]) -> Shares:
    """Return P(syllable | character), commonest first, for the characters that the model has."""
    readings = character_readings()
    uses = {c: dict.fromkeys(readings[c], 0.0) for c in characters if c in readings}
    for text, count, syllables in words:
        for character, syllable in zip(text, syllables, strict=True):
            if (own := uses.get(character)) is not None:
                own[syllable] = own.get(syllable, 0) + count
    shares = {}
    for character, own in uses.items():
        own[readings[character][0]] += 1
        total = sum(own.values())
        for syllable in own:
            second = character in SECOND_READINGS.get(syllable, "")
            own[syllable] += total * (SECOND_READING_SHARE if second else RARE_READING)
        total = sum(own.values())
        ranked = sorted(own, key=own.__getitem__, reverse=True)
        shares[character] = [(s, float(f"{own[s] / total:.2g}")) for s in ranked]
    return shares


def _syllables(words: list[Word], shares: Shares) -> dict[str, str]:
    """Return every character under each of its syllables, the commoner ones first."""
    readings = character_readings()
    in_words = dict.fromkeys("".join(word.text for word in words))
    # Unicode's first block of Han holds nearly all that names and fonts have.
    others = sorted(readings, key=lambda character: not "\u4e00" <= character <= "\u9fff")
    syllables: defaultdict[str, list[str]] = defaultdict(list)
    for character in in_words | dict.fromkeys(others):
        for syllable in dict(shares[character]) if character in shares else readings[character]:
            syllables[syllable].append(character)
    return {syllable: "".join(syllables[syllable]) for syllable in sorted(syllables)}


def _lexicon(words: Iterable[Word], shares: Shares, budget: int) -> list[tuple[int, int, str]]:
    """Group the words that fit in `budget` bytes by their length and rounded count."""
    marked: Mapping[tuple[str, str], str] = {
        (character, syllable): character + (str(rank) if rank else "")
        for character, pairs in shares.items()
        for rank, (syllable, _) in enumerate(pairs[:10])
    }
    groups: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for text, count, syllables in words:
        entry = "".join([marked[pair] for pair in zip(text, syllables, strict=True)])
        if (budget := budget - len(entry.encode())) < 0:
            break
        groups[len(text), round(2 ** (round(2 * math.log2(count)) / 2))].append(entry)
    return [(length, count, "".join(entries)) for (length, count), entries in groups.items()]
