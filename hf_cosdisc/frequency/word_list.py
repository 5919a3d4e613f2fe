"""Files with one word or phrase on each line."""

import re
from pathlib import Path

from hf_cosdisc.errors import RowErrors, excerpt
from hf_cosdisc.files import check_size, existing_file, lines

MAX_BYTES = 100_000_000


def read_word_list(path: str | Path) -> list[str]:
    """The entries, without blank lines or the quoting that a spreadsheet adds.

    Every line is an entry, a first line "word" too.
    """
    entries, problems = [], []
    for number, line in enumerate(lines(check_size(existing_file(path), MAX_BYTES)), 1):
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
    return entries
