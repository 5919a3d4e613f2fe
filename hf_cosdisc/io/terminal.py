"""Text, tables and progress bars for a terminal."""

import functools
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeVar

from tqdm import auto, std

from hf_cosdisc.io.forks import fork_safe

T = TypeVar("T")

_ESCAPE_CODE = r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_UNPRINTABLE = re.compile(rf"{_ESCAPE_CODE}|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SPELLED_OUT = {"α": "alpha", "−": "-", "–": "-", "×": "x", "…": "...", "→": "->", "±": "+/-"}


def printable(text: str) -> str:
    """`text` without escape codes and control characters, except line feeds and tabs."""
    return _UNPRINTABLE.sub("", text)


def for_stdout(show: Callable[[T], str]) -> Callable[[T], str]:
    """Makes a `__str__` or `__repr__` that `print` can always write, and that is `printable`.

    On Windows a redirected standard output has a code page, such as cp1252. Characters that it
    lacks are spelled out, or else escaped with a backslash.
    """

    @functools.wraps(show)
    def shown(self: T) -> str:
        text, encoding = printable(show(self)), getattr(sys.stdout, "encoding", None) or "utf-8"
        for symbol, spelling in _SPELLED_OUT.items():
            if not symbol.encode(encoding, "ignore"):
                text = text.replace(symbol, spelling)
        return text.encode(encoding, "backslashreplace").decode(encoding)

    return shown


def text_table(rows: Sequence[Sequence[str]], header: bool = True, width: int | None = 1000) -> str:
    """The rows as aligned columns of plain text. A `width` of None is the terminal's."""
    from rich.console import Console
    from rich.table import Table

    body = [[printable(re.sub(r"[\t\r\n]", " ", cell)) for cell in row] for row in rows]
    titles = body.pop(0) if header else []
    table = Table(*titles, show_header=header, box=None, pad_edge=False)
    for row in body:
        table.add_row(*row)
    for column in table.columns:
        column.overflow = "fold"  # A signature must not be cut short.
    console = Console(
        markup=False,
        emoji=False,
        highlight=False,
        width=width,
        color_system=None,
        force_jupyter=False,
    )
    with console.capture() as drawn:
        console.print(table)
    return "\n".join(line.rstrip() for line in drawn.get().splitlines())


fork_safe(std.TqdmDefaultWriteLock.th_lock)  # Every bar takes it, even one that is not shown.


def _can_redraw() -> bool:
    """Whether standard error is a terminal or a notebook, and not a log."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


class _LoggedProgress(std.tqdm):
    """Writes each state as a line of its own, and erases nothing."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            sys.stderr.write(f"{self}\n")


def progress(
    label: str, items: Iterable[Any] | None = None, total: int | None = None, unit: str = "it"
) -> Any:
    """A tqdm bar once work has lasted two seconds, in the first process only.

    A log gets a line every 15 seconds instead.
    """
    options: dict[str, Any] = {"leave": False, "unit": unit}
    if os.environ.get("RANK", "0") != "0":
        options["disable"] = True
    if _can_redraw():
        return auto.tqdm(items, label, total, delay=2, mininterval=0.2, **options)
    return _LoggedProgress(items, label, total, delay=15, mininterval=15, ncols=0, **options)


@contextmanager
def no_bars_in_logs(library: str) -> Iterator[None]:
    """Hide the bars of "datasets" or "huggingface_hub" if standard error is a log."""
    controls = import_module(f"{library}.utils")
    hides = not (_can_redraw() or controls.are_progress_bars_disabled())
    if hides:
        with warnings.catch_warnings(action="ignore"):  # An environment variable may overrule it.
            controls.disable_progress_bars()
    try:
        yield
    finally:
        if hides:
            controls.enable_progress_bars()
