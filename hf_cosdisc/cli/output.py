"""Results on standard output."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.terminal import text_table


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, ensure_ascii=False))


def terminal_width() -> int | None:
    """None lets a terminal decide. A pipe or a file gets whole lines."""
    return None if sys.stdout.isatty() else 1000


def print_table(rows: Sequence[Sequence[str]], title: str = "", header: bool = True) -> None:
    if rows:
        table = text_table(rows, header, terminal_width())
        print(f"{title}\n{table}\n" if title else table)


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
