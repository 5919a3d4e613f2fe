"""Files with one word or phrase on each line."""

import re
from pathlib import Path

from hf_cosdisc.errors import InputError, RowErrors, excerpt
from hf_cosdisc.frequency.count_file import COUNT_ROLES
from hf_cosdisc.io.files import check_length, lines

MAX_CHARACTERS = 100_000_000


def read_word_list(path: str | Path) -> list[str]:
    """The entries, without blank lines or the quoting that a spreadsheet adds.

    A first line that looks like a header or a title is an error, since it could be an entry.
    """
    entries, problems = [], []
    for number, line in enumerate(lines(check_length(Path(path), MAX_CHARACTERS)), 1):
        entry = line.strip()
        if quoted := re.fullmatch(r'"((?:[^"]|"")+)"[,;]*', entry):
            entry = quoted[1].replace('""', '"').strip()
        elif len(entry) > 1:
            entry = entry.rstrip(",;\t ")
            if re.search(r"[\t;]|\D,|,\D", entry):
                what = f"expected one word or phrase, got several columns: {excerpt(entry)}."
                problems.append((f"{path}, line {number}", what))
        if entry:
            entries.append(entry)
    if problems:
        raise RowErrors(problems)
    if len(entries) > 1 and _looks_like_heading(entries):
        raise InputError(
            f"{path} starts with {excerpt(entries[0])}, which looks like a header or a title. "
            "Delete that line, or if it is an entry, move it further down."
        )
    return entries


def _looks_like_heading(entries: list[str]) -> bool:
    first, *others = entries
    is_title = " " in first and not first.islower() and not any(" " in entry for entry in others)
    return is_title or bool(COUNT_ROLES["word"].matches([first]))
