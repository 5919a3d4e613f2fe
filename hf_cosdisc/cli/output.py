"""Results on standard output."""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from hf_cosdisc.io.files import replacing


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, ensure_ascii=False))


def print_table(rows: Sequence[Sequence[str]], title: str = "", header: bool = True) -> None:
    from rich.console import Console
    from rich.table import Table

    if not rows:
        return
    # Control characters in a user's text must not reach the terminal.
    shown = [[re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", cell) for cell in row] for row in rows]
    table = Table(*shown[0] if header else (), show_header=header, box=None, pad_edge=False)
    for row in shown[header:]:
        table.add_row(*row)
    for column in table.columns:
        column.overflow = "fold"  # A signature must not be cut short.
    width = None if sys.stdout.isatty() else 1000
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as drawn:
        console.print(table)
    lines = [line.rstrip() for line in drawn.get().splitlines()]
    print(*([title, *lines, ""] if title else lines), sep="\n")


@contextmanager
def whole_output(path: Path | None) -> Iterator[TextIO]:
    """A file whose content reaches `path`, or standard output, only once it is complete."""
    options: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    if path is not None:
        with replacing(path) as draft, draft.open("w", **options) as file:
            yield file
        return
    with tempfile.TemporaryFile("w+", **options) as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout)
