"""Files with one word or phrase on each line."""

import logging
import re
from pathlib import Path

from hf_cosdisc.delimited import column_key
from hf_cosdisc.errors import RowErrors, excerpt
from hf_cosdisc.files import check_size, existing_file, lines
from hf_cosdisc.frequency.table_files import WORD_NAMES

logger = logging.getLogger(__name__)

MAX_BYTES = 100_000_000


def read_word_list(path: str | Path) -> list[str]:
    """The entries, without blank lines or the quoting that a spreadsheet adds.

    Every line is an entry, even a first one that looks like a header, which is logged.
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
    only_phrase = [" " in entry for entry in entries].count(True) == 1 and " " in entries[0]
    if len(entries) > 1 and (only_phrase or column_key(entries[0]) in WORD_NAMES):
        logger.warning(
            "%s: %s is read as an entry. If it is a header or title, delete that line.",
            path,
            excerpt(entries[0]),
        )
    return entries
