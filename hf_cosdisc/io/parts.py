"""Cutting a stream into parts of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def parts(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Lists of consecutive items, each closed once its items' sizes reach `limit`."""
    part: list[T] = []
    total = 0
    for item in items:
        part.append(item)
        total += size(item)
        if total >= limit:
            yield part
            part, total = [], 0
    if part:
        yield part


def parts_of_pairs(
    pairs: Iterable[tuple[T, T]], size: Callable[[T], int], limit: int
) -> Iterator[list[tuple[T, T]]]:
    """As `parts`, for pairs. An item that is in several pairs of a part counts once.

    While the next pair shares an item with the part, the part may grow to three times the limit,
    so that work on that item is not repeated.
    """
    part: list[tuple[T, T]] = []
    items: set[T] = set()
    total = 0
    for pair in pairs:
        if total >= (limit if items.isdisjoint(pair) else 3 * limit):
            yield part
            part, items, total = [], set(), 0
        part.append(pair)
        total += sum(map(size, set(pair) - items))
        items.update(pair)
    if part:
        yield part
