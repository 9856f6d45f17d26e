"""Converting between the simplified and the traditional script."""

import operator
import re
from functools import cache
from typing import Any

from .characters import han_runs


def convert_script(text: str, script: str) -> str:
    """Return `text` in the "simplified" or the "traditional" script."""
    return han_runs().sub(_simplified if script == "simplified" else _traditional, text)


def _simplified(match: re.Match[str]) -> str:
    run = match[0]
    plain = _convert("t2s", run)
    # Only tw2s turns 隨著 into 随着, but it damages text that is already simplified: 显著, 什么.
    return _convert("tw2s", run) if plain != run and _is_traditional(run) else plain


def _traditional(match: re.Match[str]) -> str:
    run = match[0]
    return run if _is_traditional(run) else _convert("s2t", run)


def _is_traditional(run: str) -> bool:
    def changes(conversion: str) -> int:
        return sum(map(operator.ne, run, _convert(conversion, run)))

    return changes("t2s") > changes("s2t")


def _convert(conversion: str, run: str) -> str:
    return str(_converter(conversion).convert(run))


@cache
def _converter(conversion: str) -> Any:
    import opencc

    return opencc.OpenCC(conversion)
