"""`Rescorer`: reranking N-best lists and lattices with a language model."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...arguments import flag, listed
from ...chunks import chunks
from ...errors import InputError
from ...model import LanguageModel
from ...state import State
from ...vocabulary.ids import END
from ..error_rates import count_errors
from ..hotwords import HotwordList, Hotwords
from ..transcripts import LOWEST_SCORE, Hypothesis, Utterance, in_order, spoken, word_splitter
from .features import Features, Measured
from .lattice_search import LatticeSearch
from .tuning import tune
from .weights import COLUMNS, Weights

TUNED = tuple(name for name in COLUMNS if name not in ("score", "hotword_bonus"))
CHARACTERS_AT_ONCE = 200_000
UTTERANCES_AT_ONCE = 1024
MOST_HYPOTHESES = 5_000_000  # to tune on
# Where tuning on lattices starts. It also guides their search, which needs weights beforehand.
LATTICE_WEIGHTS = Weights(lm_weight=0.5)


class Ranking(NamedTuple):
    """An utterance, and each hypothesis's log-probability and total, in the utterance's order."""

    utterance: Utterance
    log_probs: list[float]
    totals: list[float]

    @property
    def order(self) -> list[int]:
        """The indices of the hypotheses, best first. Equals keep their places."""
        return sorted(range(len(self.totals)), key=self.totals.__getitem__, reverse=True)

    @property
    def winner(self) -> int:
        """The index of the best hypothesis, or 0 if there are none."""
        return self.totals.index(max(self.totals)) if self.totals else 0

    @property
    def text(self) -> str:
        """The best transcript."""
        return self.utterance.text(self.winner)


class Rescorer:
    """Reranks hypotheses by the recogniser's score plus the features that `weights` describes.

    Args:
        hotwords: Names and phrases to favour, or the bonus of each.
        carry: Score each utterance after those before it, as parts of one recording. That holds
            from call to call, until `reset` or an utterance with a context of its own.
    """

    def __init__(
        self,
        lm: LanguageModel,
        weights: Weights,
        *,
        hotwords: HotwordList | None = None,
        carry: bool = False,
    ) -> None:
        if not isinstance(lm, LanguageModel):
            raise InputError(f"Expected a model such as LanguageModel(path), not {lm!r:.60}.")
        if not isinstance(weights, Weights):
            raise InputError(
                f"Expected weights such as Weights(lm_weight=0.3), not {weights!r:.60}. "
                "For a file, call Weights.read."
            )
        self.lm, self.weights = lm, weights
        self._features = Features(lm, Hotwords(lm, () if hotwords is None else hotwords))
        self._carry = flag(carry, "carry")
        self.reset()

    def reset(self) -> None:
        """Begin a new recording: forget the utterances that `carry` has passed on."""
        self._recording = Recording(self.lm, self._carry)

    def tune(
        self,
        utterances: Iterable[Utterance],
        free: Collection[str] = TUNED,
        *,
        as_written: bool = False,
    ) -> Weights:
        """Set the weights named in `free` from utterances with references, and return them all.

        `as_written` counts punctuation, markup and digits as errors where the reference differs.
        """
        free = [free] if isinstance(free, str) else listed(free, "names of weights")
        split = word_splitter(self.lm.tokenizer, as_written=as_written)
        guide = replace(self.weights, lm_weight=LATTICE_WEIGHTS.lm_weight)
        guide = guide if "lm_weight" in free else self.weights
        search = LatticeSearch(self._features, guide)
        features, errors = [], []
        hypotheses = references = 0
        recording, wanted = Recording(self.lm, self._carry), {*free, *self.weights.in_use()}
        for batch, rows, _ in self._measure(utterances, recording, search, wanted):
            ends = np.cumsum([len(utterance.hypotheses) for utterance in batch])
            for utterance, own in zip(batch, np.split(rows, ends[:-1]), strict=True):
                if utterance.reference is None:
                    continue
                references += 1
                possible = own[:, COLUMNS["score"]] > LOWEST_SCORE
                texts = [hypothesis.text for hypothesis in utterance.hypotheses]
                counts = np.array(count_errors(split, utterance.reference, texts))[possible]
                if len(counts) and np.ptp(counts):  # Otherwise the choice does not matter.
                    features.append(own[possible])
                    errors.append(counts)
                    hypotheses += len(own)
            if hypotheses > MOST_HYPOTHESES:
                raise InputError(
                    f"There are over {MOST_HYPOTHESES:,} hypotheses to tune on. "
                    "A few thousand utterances are enough."
                )
        if not references:
            raise InputError("The lists to tune on have no references. Give --tune-references.")
        if not features:
            raise InputError(
                "There is nothing to tune on: within each list, all hypotheses have as many "
                "errors. Give lists with more hypotheses, or --lm-weight in place of --tune."
            )
        defaults = LATTICE_WEIGHTS if search.has_run else None
        self.weights = tune(features, errors, self.weights, free, defaults=defaults)
        return self.weights

    def rerank(self, utterances: Iterable[Utterance]) -> Iterator[Ranking]:
        """Yield a ranking for each utterance in turn, reading a batch ahead."""
        vector, wanted = self.weights.vector(), self.weights.in_use()
        search = LatticeSearch(self._features, self.weights)
        for batch, features, own in self._measure(utterances, self._recording, search, wanted):
            # Not a matrix product, whose rounding may depend on a row's place in the batch.
            log_probs, totals = own.tolist(), (features * vector).sum(1).tolist()
            end = 0
            for utterance in batch:
                first, end = end, end + len(utterance.hypotheses)
                yield Ranking(utterance, log_probs[first:end], totals[first:end])

    def best(
        self,
        hypotheses: Iterable[tuple[str, float]] | Mapping[str, float] | Iterable[str],
        *,
        context: str | None = None,
    ) -> str:
        """Return the best of one utterance's (text, score) pairs, or of its texts, best first."""
        pairs = hypotheses.items() if isinstance(hypotheses, Mapping) else hypotheses
        given: list[Any] = listed(pairs, "(text, score) pairs")
        if all(isinstance(text, str) for text in given):
            given = in_order(given)
        return next(self.rerank([Utterance("", given, context=context)])).text

    def _measure(
        self,
        utterances: Iterable[Utterance],
        recording: "Recording",
        search: LatticeSearch,
        wanted: Collection[str],
    ) -> Iterator[Measured]:
        if isinstance(utterances, (str, Utterance)) or not isinstance(utterances, Iterable):
            raise InputError(
                f"Expected a list of utterances, not {utterances!r:.60}. "
                "For a file, call read_nbest."
            )

        def placed() -> Iterator[tuple[Utterance, State]]:
            for utterance in map(_checked, utterances):
                state = recording.state_before(utterance)
                yield search.extend(utterance, state), state

        batches = chunks(placed(), _characters, CHARACTERS_AT_ONCE, UTTERANCES_AT_ONCE)
        return (self._features.measure(batch, wanted) for batch in batches)


class Recording:
    """The model's state from one utterance to the next.

    What is carried is the recogniser's own choice, not ours. The features then do not depend on the
    weights, so tuning sees exactly what rescoring will, and utterances can be scored side by side.
    """

    def __init__(self, lm: LanguageModel, carry: bool) -> None:
        self._lm, self._carry, self._state = lm, carry, lm.start()

    def state_before(self, utterance: Utterance) -> State:
        """Return the state in which to score the next utterance, and move on past it."""
        lm = self._lm
        state = self._state if utterance.context is None else lm.start(utterance.context)
        if self._carry:
            said = lm.encoder.encode(lm.tokenize(spoken(utterance.text(utterance.first_pass))))[0]
            self._state = lm.scorer.read(state, [*said, END] if said else [])
        return state


def _characters(placed: tuple[Utterance, State]) -> int:
    return sum(len(hypothesis.text) + 1 for hypothesis in placed[0].hypotheses)


def _hypothesis(pair: object) -> Hypothesis:
    """Return a hypothesis with a plain number for its score. NaN would win or lose by its place."""
    if type(pair) is not Hypothesis:
        if not isinstance(pair, (tuple, list)) or len(pair) not in (2, 3):
            raise InputError(f"Expected a hypothesis as (text, score), not {pair!r:.60}.")
        pair = Hypothesis(*pair)
    text, given, fields = pair
    try:  # A tensor is as good as a number.
        score = math.nan if isinstance(given, str) else float(given)
    except (TypeError, ValueError, OverflowError):
        score = math.nan
    if not isinstance(text, str) or not score < -LOWEST_SCORE:
        raise InputError(
            f"A hypothesis needs a text and a score such as -4.25, not {text!r:.60} and "
            f"{given!r:.40}."
        )
    if score is given and score >= LOWEST_SCORE:
        return pair
    return Hypothesis(text, max(score, LOWEST_SCORE), fields)


def _checked(utterance: Utterance) -> Utterance:
    if not isinstance(utterance, Utterance):
        raise InputError(f"Expected an Utterance, as read_nbest gives, not {utterance!r:.60}.")
    hypotheses = listed(utterance.hypotheses, "hypotheses")
    return utterance._replace(hypotheses=list(map(_hypothesis, hypotheses)))
