"""The beam search over the lattice. Only the beams that the last key depends on are built."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ...engines.interface import Floats
from ...state import State
from ...vocabulary.ids import END
from ..user_file import Entry
from .lattice import SEPARATORS, Edge, Lattice, Match, Node
from .spelling import Kind, Slips
from .tables import Tables

CLAUSE_ENDS, NUMERALS = ",.!?;:，。！？；：\n", frozenset("零〇一二两三四五六七八九十百千万")
TAIL = 8  # A conversion keeps this many last characters, to see whether it ends in a learned word.
LITERAL_ROWS = 8  # Only this many of a beam's best conversions are extended by a literal.
FINALISTS = 4  # This many of the best whole conversions are also scored for ending a clause.
KEPT_SCORES = 24  # A beam that is more keys than this behind the last one frees its scores.


class Conversion(NamedTuple):
    """Text for the keys up to some place, as its last step and the conversion before that."""

    score: float
    parent: "Conversion | None"
    text: str  # of the last step: a character, a literal, or an irregular word of the user's
    syllable: str
    kind: Kind
    end: int
    tail: str  # the last characters of the whole text
    cursor: Any  # the `CharacterModel`'s place after the text
    # The dictionary words that the last characters may have begun. Each is a node of the lexicon,
    # with a score: that of the best split of the text before the word, less that of the best split
    # of the whole text.
    words: list[tuple[int, float]]

    def steps(self) -> list["Conversion"]:
        """Return the conversion after each step. Separators go with the step before them, unless
        they stand between literals, as in `new york`."""
        steps: list[Conversion] = []
        step = self
        while step.parent:
            before = step.parent
            if step.text in SEPARATORS and steps and steps[-1].syllable and before.text.isalnum():
                step = before._replace(end=step.end)
            else:
                steps.append(step)
                step = before
        return steps[::-1]


# A conversion that has been scored but not built, since most are dropped at once:
#   rank    the score, plus a share of what a dictionary word that has begun may still gain
#   score, parent, tail    as in `Conversion`
#   edge    the keys that it adds to the parent; None for a separator or a word of the user's
#   what    the unit or the user's word that those keys are read as; None for a literal
Option = tuple[float, float, Conversion, str, Edge | None, int | tuple[Entry, Match] | None]


class Beam:
    """Conversions, the best first. They are built, and the model runs on them, only if asked."""

    def __init__(self, tables: Tables, scores: list[float], built: Iterator[Conversion]) -> None:
        """`scores` are those of the conversions that `built` will yield."""
        self._tables, self._costs = tables, [-score for score in scores]
        self._conversions, self._unbuilt = list[Conversion](), built
        self.best = scores[0]
        self.blocks: dict[str, Floats] = {}  # scores so far, by the first letter of the units

    def above(self, least: float = -math.inf, most: int | None = None) -> list[Conversion]:
        """Return the conversions that score at least `least`, but at `most` so many."""
        count = bisect_right(self._costs, -least, hi=min(most or 1 << 30, len(self._costs)))
        if count > len(self._conversions):
            self._conversions += islice(self._unbuilt, count - len(self._conversions))
        return self._conversions[:count]

    def scores(self, count: int, letter: str) -> Floats:
        """Return [count, units]: the scores of the first conversions, each followed by each unit.

        The units are those whose syllable begins with `letter`. The next keys only narrow that
        syllable down, so they reuse the result. If `letter` is empty, because the first key may be
        a slip, all units are scored, but the model is asked about fewer of them.
        """
        block, weights = self.blocks.get(letter), self._tables.weights
        done = 0 if block is None else len(block)
        if block is None or done < count:
            common = weights.common if letter else weights.slip_common
            span = self._tables.readings.letter_spans[letter]
            more = self._score(self.above(most=count)[done:], *span, common)
            block = self.blocks[letter] = more if block is None else np.concatenate([block, more])
        return block[:count]

    def _score(self, conversions: list[Conversion], low: int, high: int, common: int) -> Floats:
        tables = self._tables
        scores: Floats = tables.word_scores[None, low + 1 : high + 1].repeat(len(conversions), 0)
        begun = [(row, *word) for row, own in enumerate(conversions) for word in own.words]
        if begun:
            rows, nodes, befores = map(np.array, zip(*begun, strict=True))
            children, parents = tables.lexicon.all_children(nodes, low, high)
            places = (rows * (high - low) - low)[parents] + tables.lexicon.units[children]
            gains = tables.word_scores[children] + befores.astype(np.float32)[parents]
            np.maximum.at(scores.ravel(), places, gains)
        scores += tables.model.log_probs([own.cursor for own in conversions], low, high, common)
        if tables.pairs:
            unseen = tables.pairs.unseen([own.tail for own in conversions], low, high)
            scores -= unseen * np.float32(tables.weights.unseen_pair)
        scores += np.array([own.score for own in conversions], np.float32)[:, None]
        return scores


class Search:
    """Finds the best conversions of a lattice's keys, after the context that `state` has read."""

    def __init__(
        self, tables: Tables, lattice: Lattice, state: State, write: Callable[[str], str]
    ) -> None:
        """`write` is given keys that end in a punctuation mark, and returns that mark's text."""
        self.tables, self.lattice, self._write = tables, lattice, write
        cursor = tables.model.start(state)
        root = Conversion(0.0, None, "", "", Kind.LITERAL, 0, "", cursor, [])
        lattice.nodes[0].beam = Beam(tables, [0.0], iter([root]))

    def conversions(self, count: int, margin: float) -> list[Conversion]:
        """Return conversions of all the keys, the best first: at least `count` if so many are
        within `margin` of the best."""
        node, weights = self.lattice.close(), self.tables.weights
        self._prepare(node, node.edges)
        count, reach = max(count, FINALISTS), max(margin, weights.ending_margin)
        options = _distinct(self._options(node, node.edges, count, reach), count, TAIL)
        found = [self._build(option, node.end) for option in options]
        least = found[0].score - weights.ending_margin
        close = [conversion for conversion in found[:FINALISTS] if conversion.score > least]
        floor = max(weights.ending_floor, weights.ending_decay ** (len(found[0].tail) - 1))
        if len(close) > 1 and floor < 1 and any(edge.kind is Kind.WHOLE for edge in node.edges):
            gains = self._ending(close, floor)
            ended = [c._replace(score=c.score + gain) for c, gain in zip(close, gains, strict=True)]
            others = [c._replace(score=c.score + min(gains)) for c in found[len(close) :]]
            found = sorted(ended, key=itemgetter(0), reverse=True) + others
        return found

    def unfinished(self, count: int, least: float) -> list[Conversion]:
        """Return conversions that take a last whole syllable for the beginning of a longer one."""
        node, edges = self.lattice.close(), self.lattice.unfinished()
        if not edges:
            return []
        self._prepare(node, edges)
        options: list[Option] = []
        for edge in edges:
            self._spell(edge, None, count, least, math.inf, options)
        return [self._build(option, node.end) for option in _distinct(options, count, TAIL)]

    def _prepare(self, node: Node, edges: list[Edge]) -> None:
        """Build the beams at which `edges` begin, and first those that they depend on."""
        missing: dict[Node, None] = {}
        waiting = self._sources(node, edges)
        while waiting:
            if (source := waiting.pop()).beam is None and source not in missing:
                missing[source] = None
                waiting += self._sources(source, source.edges)
        weights, nodes = self.tables.weights, self.lattice.nodes
        for source in sorted(missing, key=lambda source: source.end):
            options = self._options(source, source.edges, 3 * weights.beam, weights.margin)
            kept = _distinct(options, weights.beam, weights.history)
            kept.sort(key=itemgetter(1), reverse=True)
            built = map(self._build, kept, repeat(source.end))
            source.beam = Beam(self.tables, [option[1] for option in kept], built)
            for old in nodes[max(0, source.end - 2 * KEPT_SCORES) : source.end][1:-KEPT_SCORES]:
                if old.beam:
                    old.beam.blocks.clear()

    def _sources(self, node: Node, edges: list[Edge]) -> list[Node]:
        sources = [edge.source for edge in edges] + [match.source for _, match in node.words]
        return sources + [self.lattice.nodes[node.end - 1]] * (node.separator is not None)

    def _options(self, node: Node, edges: list[Edge], count: int, margin: float) -> list[Option]:
        """Return the ways to reach a node that rank within `margin` of the best."""
        weights = self.tables.weights
        prospects = self.tables.prospects.get(
            self.lattice.speller.first_letters.get(node.following, "")
        )
        options = [*self._separated(node), *map(self._as_word, node.words)]
        best = max([option[0] for option in options], default=-math.inf)
        for edge in sorted(edges, key=itemgetter(4), reverse=True):
            is_guess = edge.kind is not Kind.WHOLE or not edge.source.is_exact
            reach = min(margin, weights.guess_margin) if is_guess and node.is_exact else margin
            if edge.spelling:
                best = max(best, self._spell(edge, prospects, count, best - reach, reach, options))
            elif node.separator is None or self.lattice.keys[node.end - 1] not in SEPARATORS:
                best = max(best, self._literal(edge, node.end, best - reach, options))
        if learned := {e.text: weights.lift * _strength(e) for e, _ in node.words if e.uses}:
            lengths = {len(text) for text in learned}
            for place, (rank, score, parent, tail, last, what) in enumerate(options):
                lift = max([learned.get(tail[-length:], 0.0) for length in lengths])
                if lift and isinstance(what, int):
                    options[place] = rank + lift, score + lift, parent, tail, last, what
        return [option for option in options if option[0] >= best - margin]

    def _spell(
        self,
        edge: Edge,
        prospects: Floats | None,
        count: int,
        least: float,
        margin: float,
        options: list[Option],
    ) -> float:
        """Add up to `count` options that end with a syllable, and return the best rank.

        They rank at least `least`, and within `margin` of the best. The model runs only on the
        conversions that could get so far if the syllable did better than its estimate.
        """
        beam, spelling = edge.source.beam, edge.spelling
        assert spelling
        weights, letter = self.tables.weights, spelling.letter
        hope = spelling.estimate + (weights.optimism if letter else weights.slip_optimism)
        bar = least + edge.cost - min(hope, -spelling.cost)  # for a conversion before it
        parents = beam.above(bar, None if letter else weights.slip_rows)
        if not parents:
            return -math.inf
        scores = beam.scores(len(parents), letter)
        first, _ = self.tables.readings.letter_spans[letter]
        columns: Any
        if isinstance(spelling, Slips):
            columns, cost = spelling.units, edge.cost
            scores = scores.take(columns - first, 1) - spelling.costs
        else:
            columns, cost = slice(spelling.low, spelling.high), edge.cost + spelling.cost
            scores = scores[:, spelling.low - first : spelling.high - first]
        ranks = (scores if prospects is None else scores + prospects[columns]).ravel()
        top: float = ranks.item(ranks.argmax()) - cost  # `max` takes several times as long
        if top >= least:
            places = (ranks >= max(least, top - margin) + cost - 1e-3).nonzero()[0]
            if len(places) > count:
                places = places[(-ranks[places]).argsort(kind="stable")[:count]]
            characters, width = self.tables.readings.characters, scores.shape[1]
            units = range(columns.start, columns.stop) if type(columns) is slice else columns.data
            for place, rank in zip(places.tolist(), ranks[places].tolist(), strict=True):
                parent, unit = parents[place // width], units[place % width]
                tail = parent.tail[1 - TAIL :] + characters[unit]
                options.append((rank - cost, scores.item(place) - cost, parent, tail, edge, unit))
        return top

    def _literal(self, edge: Edge, end: int, least: float, options: list[Option]) -> float:
        """Add the options that end with keys as they stand, and return the best rank."""
        text, weights = self._text(edge, end), self.tables.weights
        key = self.lattice.keys[edge.source.end]
        hope = edge.estimate - edge.source.estimate + weights.english_optimism  # for this step
        parents = edge.source.beam.above(least - min(hope, -edge.cost), LITERAL_ROWS)
        if not parents:
            return -math.inf
        gains = [0.0] * len(parents)
        token = next(iter(self.tables.tokens(text)), None) if key.isdigit() else edge.token
        if isinstance(token, int):
            cursors = [parent.cursor for parent in parents]
            gains = self.tables.model.token_log_probs(cursors, [token])[:, 0].tolist()
        elif key in CLAUSE_ENDS and weights.ending and len(parents) > 1:
            gains = self._ending(parents, weights.ending_floor)
        best = -math.inf
        for parent, gain in zip(parents, gains, strict=True):
            score = parent.score + gain - edge.cost
            if key.isdigit() and parent.text in NUMERALS:  # The model reads 十4 as 十四.
                score -= weights.tone
            options.append((score, score, parent, (parent.tail + text)[-TAIL:], edge, None))
            best = max(best, score)
        return best

    def _separated(self, node: Node) -> Iterator[Option]:
        """Yield the options that end in a separator or a tone. After a syllable it adds no text."""
        if node.separator is not None:
            key = self.lattice.typed[node.end - 1]
            for parent in self.lattice.nodes[node.end - 1].beam.above():
                score = parent.score - self._tone_cost(parent, node)
                if parent.syllable:
                    yield score, score, parent, parent.tail, None, None
                elif not node.separator:
                    yield score, score, parent, parent.tail[1 - TAIL :] + key, node.edges[0], None

    def _tone_cost(self, parent: Conversion, node: Node) -> float:
        """Return the cost of taking the last key for a tone.

        A lone digit is more likely a number, as in `di3ge`. A second tone confirms the first.
        """
        before, cost = parent.parent, node.separator or 0.0
        if before and self._has_tone(before):
            # Two are not yet enough if letters follow, as in `wo3yue5hao`.
            is_sure = not node.following.isalpha() or self._has_tone(before.parent)
            return -cost / 8 if is_sure else 0.6 * cost
        is_all = not node.following and before is not None and not before.end  # as in `ni3`
        return cost / 3 if is_all else cost

    def _has_tone(self, step: Conversion | None) -> bool:
        return bool(step and step.syllable and self.lattice.keys[: step.end].rstrip()[-1].isdigit())

    def _as_word(self, word: tuple[Entry, Match]) -> Option:
        """Return the option for a word of the user's, with a fixed score and not the model's."""
        (entry, match), weights = word, self.tables.weights
        if not entry.uses:
            least = weights.imported + weights.imported_syllable * max(2, len(match.steps))
        else:
            least = weights.learned if len(entry.text) > 1 else weights.learned_character
            least += weights.floor_lift * _strength(entry)
        parent = match.source.beam.above(most=1)[0]
        score = parent.score + least - match.cost
        return score, score, parent, (parent.tail + entry.text)[-TAIL:], None, word

    def _ending(self, conversions: list[Conversion], floor: float) -> list[float]:
        """Return what each conversion gains or loses by how likely a clause is to end after it.

        People mostly stop typing at the end of a clause, and that tells a last 吧 from 把.
        """
        tables = self.tables
        # Conversions that end alike share one answer, and often there is nothing to ask.
        cursors = {own.tail[-2:]: own.cursor for own in reversed(conversions)}
        if len(cursors) == 1:
            return [0.0] * len(conversions)
        log_probs = tables.model.token_log_probs(list(cursors.values()), tables.endings)
        gains = np.log(np.exp(log_probs).sum(1) + floor)
        found = dict(
            zip(cursors, ((gains - gains.max()) * tables.weights.ending).tolist(), strict=True)
        )
        return [found[own.tail[-2:]] for own in conversions]

    def _text(self, edge: Edge, end: int) -> str:
        typed = self.lattice.typed
        is_mark = end - edge.source.end == 1 and not typed[end - 1].isalnum()
        return self._write(typed[:end]) if is_mark else typed[edge.source.end : end]

    def _build(self, option: Option, end: int) -> Conversion:
        _, score, parent, tail, edge, what = option
        tables = self.tables
        if isinstance(what, tuple):
            return self._build_word(parent, score, *what)
        if edge is None:
            return parent._replace(score=score, end=end)
        if what is None:
            text = self._text(edge, end)
            tokens = [edge.token] if edge.token else tables.tokens(text)
            cursor = tables.model.after_tokens(
                parent.cursor, tokens or [END] * (text in CLAUSE_ENDS)
            )
            return Conversion(score, parent, text, "", Kind.LITERAL, end, tail, cursor, [])
        gain, words, goes_on = tables.word_scores.item(what + 1), [], tables.lexicon.goes_on
        for node, before in parent.words:
            if child := tables.lexicon.child(node, what):
                gain = max(gain, before + tables.word_scores.item(child))
                if goes_on[child]:
                    words.append((child, before))
        if words:
            words = [(node, before - gain) for node, before in words]
        if goes_on[what + 1]:
            words.append((what + 1, -gain))
        character, syllable = tables.readings.characters[what], tables.readings.syllables[what]
        cursor = tables.model.after(parent.cursor, character)
        return Conversion(score, parent, character, syllable, edge.kind, end, tail, cursor, words)

    def _build_word(self, step: Conversion, score: float, entry: Entry, match: Match) -> Conversion:
        model = self.tables.model
        if len(match.steps) == len(entry.text) and entry.is_regular:
            parts = list(zip(entry.text, entry.pinyin.split(" "), match.steps, strict=True))
        else:
            parts = [(entry.text, entry.pinyin, match.steps[-1])]
        for text, syllable, (end, kind) in parts:
            if text in self.tables.known:
                cursor = model.after(step.cursor, text)
            else:
                cursor = model.after_tokens(step.cursor, self.tables.tokens(text))
            tail = (step.tail + text)[-TAIL:]
            step = Conversion(score, step, text, syllable, kind, end, tail, cursor, [])
        return step


def _strength(entry: Entry) -> float:
    """Return how much to favour a learned word: 1 after one use, and at most 3.

    A single character says less about the user, so it gets a fifth of that.
    """
    return min(3.0, 1 + math.log(entry.uses)) * (1 if len(entry.text) > 1 else 0.2)


def _distinct(options: list[Option], count: int, history: int) -> list[Option]:
    """Return the best options. Of those whose last `history` characters agree, keep only one."""
    kept: dict[object, Option] = {}
    for option in sorted(options, key=itemgetter(0), reverse=True):
        ending = option[3][-history:]
        # Whole conversions are distinct even if they differ only before their tails.
        kept.setdefault((ending, id(option[2])) if len(ending) == TAIL else ending, option)
        if len(kept) == count:
            break
    return list(kept.values())
