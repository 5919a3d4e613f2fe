"""Rows of text as a table for a terminal."""

import re
from collections.abc import Sequence


def text_table(rows: Sequence[Sequence[str]], header: bool = True, width: int | None = 1000) -> str:
    """A `width` of None is the terminal's."""
    from rich.console import Console
    from rich.table import Table

    # Control characters in a user's text must not reach the terminal.
    shown = [[re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", cell) for cell in row] for row in rows]
    table = Table(*shown[0] if header else (), show_header=header, box=None, pad_edge=False)
    for row in shown[header:]:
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
