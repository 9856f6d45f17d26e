"""A best-first search for words of several tokens: pieces, contractions and Chinese phrases."""

import math
from bisect import bisect_left
from operator import itemgetter

import numpy as np

from ..engines.interface import Floats, Ids, Pool
from ..scorer import Scorer
from .parts import Role, WordParts

LONGEST_COMPLETION, LONGEST_PHRASE = 24, 6  # tokens past what is typed
# Chinese has no spaces, so a phrase goes on by each character that is at least this likely.
LEAST_PHRASE_PROBABILITY = 0.25
# Before any word is found, a path is worth running if it is within so many nats of the kth best.
FIRST_MARGIN = 0.8
FIRST_CAPACITY = 128  # slots

# A word's log-probability and its tokens.
Word = tuple[float, tuple[int, ...]]
# The beginning of a word: those two, its last token, the slot of the state before that, and how
# many typed letters it has yet to cover.
Path = tuple[float, tuple[int, ...], int, int, int]


def whole_words(
    scorer: Scorer, parts: WordParts, pool: Pool, firsts: list[Word], typed: str, k: int
) -> list[Word]:
    """Return the words that `firsts` begin, each with the probability that it also ends there.

    `pool` has FIRST_CAPACITY slots, and in the first of them the state that the words follow.
    A path only loses probability as it grows, so those below the kth best word are dropped.
    """
    roles, texts, most = parts.roles, parts.texts, 4 * k + 9
    final = (Role.WORD,) if parts.in_pieces else (Role.WORD, Role.ENDING)
    new = [(own, word, word[0], 0, len(typed) - len(texts[word[0]])) for own, word in firsts]
    words: list[Word] = []
    waiting: list[Path] = []
    used, capacity = 1, FIRST_CAPACITY
    for _ in range(len(typed) + LONGEST_COMPLETION):
        for path in new:
            if roles[path[2]] in final and path[4] <= 0:
                words.append(path[:2])
            else:
                waiting.append(path)
        bar = _kth_best(words, k)
        waiting = sorted([path for path in waiting if path[0] > bar], reverse=True)[:most]
        if not waiting:
            break
        count = len(waiting)
        if len(words) < k < count:
            count = bisect_left(waiting, FIRST_MARGIN - waiting[k - 1][0], key=lambda p: -p[0])
        paths, waiting = waiting[:count], waiting[count:]
        if used + count > capacity:
            pool = scorer.grown(pool, np.arange(used), capacity := 2 * (used + count))
        so_far, _, tokens, sources, _ = zip(*paths, strict=True)
        slots = np.arange(used, used + count)
        pool.advance(np.array(sources, np.int64), np.array(tokens, np.int64), slots)
        ids, log_probs = _followers(pool, slots, parts, paths, typed)
        going_on = np.add.reduce(np.exp(log_probs), 1).tolist()
        for (own, word, token, _, left), share in zip(paths, going_on, strict=True):
            if share < parts.most_going_on[token] and left <= 0:
                words.append((own + math.log1p(-share), word))
        # The words that ended here raise the bar, so that few tokens need ranking.
        totals = (log_probs + np.array(so_far, np.float32)[:, None]).ravel()
        places = (totals > _kth_best(words, k)).nonzero()[0]
        if len(places) > most:
            places = places[totals[places].argpartition(-most)[-most:]]
        new = []
        for place in places.tolist():
            row, token = place // len(ids), ids.item(place % len(ids))
            word, left = (*paths[row][1], token), paths[row][4] - len(texts[token])
            new.append((totals.item(place), word, token, used + row, left))
        used += count
    return words


def _kth_best(words: list[Word], k: int) -> float:
    return sorted(map(itemgetter(0), words))[-k] if len(words) >= k else -math.inf


def _followers(
    pool: Pool, slots: Ids, parts: WordParts, paths: list[Path], typed: str
) -> tuple[Ids, Floats]:
    """Return tokens [K] and their log-probabilities [B, K] after each path.

    That is minus infinity for a token that cannot continue the path's word.
    """
    ids = parts.endings.ids
    if not (typed or len(parts.characters.ids)) and len(ids):
        return ids, pool.log_probs(slots, ids)
    phrases = [parts.roles[path[2]] is Role.HAN for path in paths]
    if any(phrases):
        ids = np.concatenate([ids, parts.characters.ids])
    if not len(ids):
        return ids, np.empty((len(paths), 0), np.float32)
    log_probs = pool.log_probs(slots, ids)
    if not any(phrases) and all(path[4] <= 0 for path in paths):
        return ids, log_probs
    allowed = np.zeros(log_probs.shape, np.bool_)
    for row, (_, word, _, _, left) in enumerate(paths):
        index = parts.characters if phrases[row] else parts.endings
        first = len(parts.endings.ids) * phrases[row]
        own = slice(first, first + len(index.ids))
        if left > 0:
            for span in index.fitting_spans(typed[-left:]):
                allowed[row, own][span] = True
        elif not phrases[row]:
            allowed[row, own] = True
        elif len(word) - len(typed) < LONGEST_PHRASE:
            allowed[row, own] = log_probs[row, own] > math.log(LEAST_PHRASE_PROBABILITY)
    # Few are left, and all later work is on those alone.
    kept = np.flatnonzero(allowed.any(0))
    return ids[kept], np.where(allowed[:, kept], log_probs[:, kept], -np.inf)
