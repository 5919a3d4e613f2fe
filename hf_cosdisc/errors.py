"""Bad input: the errors that it raises, and the record of what had to be left out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_EXAMPLES = 8


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class Unavailable(InputError, AttributeError):
    """A result that this fit cannot give."""


class RowErrors(InputError):
    """Every bad row of one input. `problems` holds a (where, what) pair for each."""

    def __init__(self, problems: Sequence[tuple[str, str]]) -> None:
        super().__init__(list(problems))
        self.problems = list(problems)

    def __str__(self) -> str:
        lines = [f"{where}: {what}" for where, what in self.problems]
        return lines[0] if len(lines) == 1 else "\n".join([f"{len(lines)} problems:", *lines])


class LeftOut(dict[str, list[str]]):
    """What a result does not cover: for each reason, the rows, words or files left out for it."""

    def add(self, reason: str, item: object) -> None:
        self.setdefault(reason, []).append(str(item))

    def merge(self, other: Mapping[str, Sequence[str]]) -> None:
        for reason, items in other.items():
            self.setdefault(reason, []).extend(items)

    def notes(self) -> list[str]:
        """A sentence for each reason, with the count and the first few items."""
        notes = []
        for reason, items in self.items():
            examples = ", ".join(excerpt(item, 120) for item in items[:_EXAMPLES])
            more = f" and {len(items) - _EXAMPLES:,} more" if len(items) > _EXAMPLES else ""
            notes.append(f"Left out {len(items):,} ({reason}): {examples}{more}.")
        return notes

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Each reason's `count` and `items`, in JSON's types."""
        return {reason: {"count": len(items), "items": items} for reason, items in self.items()}


def check_rows(
    check: Callable[[T], R], rows: Iterable[T], name: Callable[[int], str] = "row {}".format
) -> list[R]:
    """Apply `check` to every row; raise all its InputErrors together, named by position."""
    results, problems = [], []
    for position, row in enumerate(rows):
        try:
            results.append(check(row))
        except InputError as error:
            problems.append((name(position), str(error)))
    if problems:
        raise RowErrors(problems)
    return results


def as_list(items: object, name: str = "items") -> list[Any]:
    """A user's column of items. One bare text is a list of one."""
    if isinstance(items, str):
        return [items]
    if hasattr(items, "columns") or hasattr(items, "column_names"):
        raise InputError(
            f'Expected a list of {name}, got a whole table. Give one column, as in table["text"].'
        )
    if isinstance(items, Mapping | bytes) or not hasattr(items, "__iter__"):
        raise InputError(f"Expected a list of {name}, got {excerpt(items)}.")
    for convert in "to_pylist", "tolist":  # Arrow and NumPy have their own scalar types.
        if hasattr(items, convert):
            return as_list(getattr(items, convert)(), name)
    return list(items)


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Raise an InputError that lists the valid values unless `value` is one of them."""
    if value not in (valid := list(choices)):
        raise InputError(f"Unknown {name} {value!r}. Choose from: {', '.join(map(str, valid))}.")


def check_positive(name: str, value: int | None) -> None:
    """Raise an InputError for a count below one. None, for a default, passes."""
    if value is not None and value < 1:
        raise InputError(f"{name} must be at least 1, not {value}.")


def check_seed(seed: int) -> None:
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")


def excerpt(value: object, length: int = 60) -> str:
    """A value quoted for a one-line message."""
    quoted = repr(value[:length] if isinstance(value, str) else value)
    return quoted if len(quoted) <= length else quoted[:length] + "…"


def is_out_of_memory(error: BaseException) -> bool:
    """Only on CUDA does torch have a class for it. Elsewhere it raises a plain RuntimeError."""
    says_so = any(words in str(error) for words in ("out of memory", "DefaultCPUAllocator"))
    is_typed = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return is_typed or (isinstance(error, RuntimeError) and says_so)


def first_line(error: BaseException) -> str:
    """The gist of a library's error, whose full text may run to a page."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
