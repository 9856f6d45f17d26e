"""Checks of what callers pass to the public API. Each raises `InputError`, with the fix."""

import operator
from collections.abc import Iterable
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError

Item = TypeVar("Item")


def flag(value: object, name: str) -> bool:
    """Return True or False, for which a number may stand."""
    if not isinstance(value, (int, np.integer, np.bool_)):
        raise InputError(f"{name} must be True or False, not {value!r:.60}.")
    return bool(value)


def whole_number(value: Any, name: str, least: int) -> int:
    """Return an integer that is at least `least`."""
    if not isinstance(value, (int, np.integer)):
        raise InputError(f"{name} must be a whole number, not {value!r:.60}.")
    if value < least:
        raise InputError(f"{name} must be {least} or more, not {value}.")
    return operator.index(value)


def real_number(value: object, name: str) -> float:
    """Return any kind of number as a float."""
    if not isinstance(value, Real):
        raise InputError(f"{name} must be a number, not {value!r:.60}.")
    return float(value)


def string(value: object, name: str) -> str:
    """Return `value`, which must be text."""
    if not isinstance(value, str):
        raise InputError(f"Expected text as the {name}, not {value!r:.60}.")
    return value


def several(items: Iterable[Item], name: str) -> Iterable[Item]:
    """Return `items`, unless they are a single thing. A string would be taken for its letters."""
    if isinstance(items, (str, bytes)) or not hasattr(items, "__iter__") or _is_scalar(items):
        raise InputError(f"Expected a list of {name}, not {items!r:.60}. Put a single one in [ ].")
    return items


def listed(items: Iterable[Item], name: str) -> list[Item]:
    """Return `several` as a list. The items of an array or a tensor become Python's own."""
    if type(items) is list:
        return items
    return items.tolist() if hasattr(several(items, name), "tolist") else list(items)  # type: ignore[attr-defined]


def indices(values: ArrayLike, size: int, name: str) -> NDArray[np.int64]:
    """Return a new array of `values`, which must be whole numbers below `size`."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"Each list of {name.lower()}s must be as long as the others.") from error
    if not array.size:
        return np.empty(array.shape, np.int64)
    if array.dtype.kind not in "iu":
        given = array.ravel().tolist()
        wrong = (value for value in given if type(value) is not int or not 0 <= value < size)
        raise bad_index(next(wrong, given[0]), size, name)
    own = array.astype(np.int64)
    # Seen as unsigned, a negative number is huge. argmax takes half the time of max.
    unsigned = own.view(np.uint64)
    if unsigned.item(highest := unsigned.argmax()) >= size:
        raise bad_index(array.item(highest), size, name)
    return own


def bad_index(value: object, size: int, name: str) -> InputError:
    """Return the error for a value that is not among the first `size` numbers."""
    return InputError(f"{name} {value!r:.60} is not a whole number from 0 to {size - 1}.")


def same_length(first: int, first_name: str, second: int, second_name: str) -> None:
    """Check that two lists go together."""
    if first != second:
        raise InputError(f"There are {first} {first_name} but {second} {second_name}.")


def _is_scalar(items: object) -> bool:
    return getattr(items, "ndim", 1) == 0
