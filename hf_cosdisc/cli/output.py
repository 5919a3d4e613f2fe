"""Printing results, with the escape codes in users' text kept away from the terminal."""

import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.terminal import printable, text_table

# How a progress bar starts its line again, or moves up to the bar above.
_BAR_MOVE = re.compile(r"\r|(\x1b\[A)+\Z")


class _PlainText:
    """A text stream that drops escape codes and control characters, except those of line ends."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        match = _BAR_MOVE.match(text)
        move = match[0] if match else ""
        lines = text.removeprefix(move).split("\r\n")
        self.stream.write(move + "\r\n".join(map(printable, lines)))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def plain_streams() -> Iterator[None]:
    """Make standard output UTF-8, and drop escape codes from both streams, whoever writes them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with redirect_stdout(_PlainText(sys.stdout)), redirect_stderr(_PlainText(sys.stderr)):
        yield


def print_json(value: Any) -> None:
    """Control characters are escaped, so that `plain_streams` does not drop them."""
    text = json.dumps(value, indent=1, ensure_ascii=False)
    print(re.sub("[\x7f-\x9f]", lambda control: f"\\u{ord(control[0]):04x}", text))


def terminal_width() -> int | None:
    """None on a terminal, which has its own width. For a pipe or a file, enough not to wrap."""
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
        sys.stdout.write(spool.readline())
        # Below the header are the user's cells, which a file or a program must get unaltered.
        unfiltered = getattr(sys.stdout, "stream", sys.stdout)
        shutil.copyfileobj(spool, sys.stdout if sys.stdout.isatty() else unfiltered)
