"""Grouping a stream into chunks of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def chunks(
    items: Iterable[Item], size: Callable[[Item], int], enough: int, most_items: int | None = None
) -> Iterator[list[Item]]:
    """Yield lists that end once their sizes add up to `enough`, or at `most_items`."""
    chunk: list[Item] = []
    total = 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if total >= enough or len(chunk) == most_items:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
