"""Finding the weights that make the fewest errors on development lists.

The count of errors jumps about as a weight changes, and its very lowest point is mostly luck. So
the search minimises the *risk*: the errors expected from a softmax over each list, which is smooth.
Moving a weight away from its default has a price too, so a few lists move it only a little.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError
from .weights import COLUMNS, LARGEST_WEIGHT, Weights

Array = NDArray[np.float64]

# The softmax's temperature, as a share of how far apart a list's totals usually lie.
SMOOTHING = 0.15
# Weights are searched in *units*: at one unit, a feature varies within a list as much as the
# recogniser's score does. A small move of a weight must save SHRINKAGE × move² errors. Beyond
# SMALL_MOVE the price grows only as a logarithm, so that it cannot outweigh plenty of evidence.
SHRINKAGE, SMALL_MOVE = 2.0, 0.5
USUAL_LM_WEIGHT = 0.75  # in units

_LM = COLUMNS["lm_weight"]
_MOST_DESCENTS, _MOST_STEPS = 5, 100
# Keeps the temperature above 0 when features cancel out, or a tiny lead would look certain.
_LEAST_VARIANCE = 0.1
_LEAPS = 2.0 ** np.arange(-2, 3)  # in units


def tune(
    features: Sequence[Array],
    errors: Sequence[ArrayLike],
    start: Weights,
    free: Collection[str],
    *,
    defaults: Weights | None = None,
) -> Weights:
    """Return `start` with the weights named in `free` tuned, to three significant digits.

    Args:
        features: For each list, [hypotheses, columns] in the order of `COLUMNS`. Columns at the
            end may be left out.
        errors: For each list, each hypothesis's errors.
        defaults: Where the weights stay unless the lists say otherwise. Without it, that is
            `USUAL_LM_WEIGHT` for the model and 0 for the rest, whatever the scale of the scores.
    """
    names = [name for name in COLUMNS if name != "score"]
    if unknown := set(free) - set(names):
        raise InputError(f"There is no weight {min(unknown)!r}. Use: {', '.join(names)}.")
    risk = _Risk(features, errors, 0 if defaults is None else defaults.lm_weight)
    usual = np.zeros(len(COLUMNS)) if defaults is None else defaults.vector()
    if defaults is None:
        usual[_LM] = USUAL_LM_WEIGHT * risk.units[_LM]
    chosen = [COLUMNS[name] for name in free]
    weights = start.vector()
    weights[chosen] = usual[chosen]
    movable = [column for column in chosen if risk.varies[column]]
    best = risk.minimise(weights, movable)
    if best[_LM] < 0:  # A model that only misleads is left unused.
        weights[_LM] = 0
        best = risk.minimise(weights, [column for column in movable if column != _LM])
    best = best.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    return replace(start, **{name: float(f"{best[COLUMNS[name]]:.3g}") for name in free})


class _Risk:
    """The expected errors of a vector of weights, which do not depend on any feature's scale."""

    def __init__(
        self, features: Sequence[Array], errors: Sequence[ArrayLike], least_unit: float
    ) -> None:
        self._sizes = np.array([len(rows) for rows in features])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._errors = np.concatenate(errors)
        centred = np.concatenate([rows - np.median(rows, 0) for rows in features])
        centred = np.pad(centred, [(0, 0), (0, len(COLUMNS) - centred.shape[1])])
        tame = np.stack([_without_outliers(column) for column in centred.T])
        spreads = np.sqrt(np.square(tame).mean(1))
        self.varies = spreads > 0
        spreads[~self.varies] = 1
        # The best paths of a large lattice have nearly one score, which says nothing of its scale.
        spreads[0] = max(spreads[0], least_unit * spreads[_LM])
        self.units = spreads[0] / spreads
        self._features, tame = centred / spreads, tame / spreads[:, None]
        self._covariance = tame @ tame.T / len(self._errors)
        # A feature that differs in few lists has a huge unit, and little evidence behind it.
        differs = np.add.reduceat(np.abs(centred), self._starts) > 1e-9
        self._prices = SHRINKAGE / np.maximum(differs.mean(0), 1e-9)

    def minimise(self, usual: Array, columns: list[int]) -> Array:
        """Return `usual` with `columns` moved to where risk and price together are least."""
        origin, prices = usual / self.units, self._prices[columns]

        def cost(move: Array) -> tuple[float, Array]:
            point = origin.copy()
            point[columns] += move
            value, gradient = self._expected_errors(point)
            sizes = 1 + np.square(move / SMALL_MOVE)
            price = SMALL_MOVE**2 * float(prices @ np.log(sizes))
            return value + price, gradient[columns] + 2 * prices * move / sizes

        # The risk is flat where every list has a clear winner, and a slope shows no way off that.
        # So each descent is followed by leaps along one weight at a time.
        leaps = [leap * axis for axis in np.eye(len(columns)) for leap in (*_LEAPS, *-_LEAPS)]
        move = np.zeros(len(columns))
        for _ in range(_MOST_DESCENTS if columns else 0):
            move, value = _descend(cost, move)
            values = [cost(move + leap)[0] for leap in leaps]
            if min(values) > value - 1e-3:
                break
            move = move + leaps[np.argmin(values)]
        found = usual.copy()
        found[columns] += move * self.units[columns]
        return found

    def _expected_errors(self, point: Array) -> tuple[float, Array]:
        """Return the risk of weights that are given in units, and its gradient."""
        pull = self._covariance @ point
        variance = point @ pull + _LEAST_VARIANCE
        temperature = SMOOTHING * math.sqrt(variance)
        totals = self._features @ (point / temperature)
        odds = np.exp(totals - np.maximum.reduceat(totals, self._starts).repeat(self._sizes))
        shares = odds / np.add.reduceat(odds, self._starts).repeat(self._sizes)
        expected = np.add.reduceat(shares * self._errors, self._starts)
        slope = (shares * (self._errors - expected.repeat(self._sizes))) @ self._features
        return float(expected.sum()), (slope - slope @ point * pull / variance) / temperature


def _descend(cost: Callable[[Array], tuple[float, Array]], point: Array) -> tuple[Array, float]:
    """Return the nearest minimum of a function that also gives its gradient, by BFGS."""
    value, gradient = cost(point)
    identity = np.eye(len(point))
    inverse = identity / max(4 * float(np.linalg.norm(gradient)), 1.0)  # of the Hessian
    for _ in range(_MOST_STEPS):
        step = -inverse @ gradient
        while (tried := cost(point + step))[0] > value and np.abs(step).max() > 1e-5:
            step /= 2
        if tried[0] > value - 1e-6:
            break
        change = tried[1] - gradient
        point, (value, gradient) = point + step, tried
        if (curvature := step @ change) > 1e-12:
            shear = identity - np.outer(step, change) / curvature
            inverse = shear @ inverse @ shear.T + np.outer(step, step) / curvature
    return point, value


def _without_outliers(column: Array) -> Array:
    """Clip a feature to ten times its median size, so that outliers do not set its unit."""
    sizes = np.abs(column[np.abs(column) > 1e-9])
    limit = 10 * np.median(sizes) if len(sizes) else 0.0
    return column.clip(-limit, limit)
