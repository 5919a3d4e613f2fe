"""Rows of CSV and TSV files, quoted or not."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from hf_cosdisc.errors import InputError
from hf_cosdisc.io.files import MAX_LINE, lines

DELIMITERS = "\t,;|"


@dataclass(frozen=True)
class Delimited:
    """How to read a file: `skip` lines come before its first row."""

    path: Path
    delimiter: str
    skip: int = 0
    quoted: bool = False
    padded: bool = False
    limit: float = math.inf

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and cells of each row that is not blank."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        reader = csv.reader(
            islice(lines(self.path, self.limit), self.skip, None),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=True,
        )
        number = self.skip + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield number, cells
                number = self.skip + reader.line_num + 1
        except csv.Error as error:
            raise _BrokenQuoting(
                f"{self.path}, line {number}: broken quoting ({error}). "
                'Put the cell in quotes, and double each " inside it.'
            ) from None

    def with_quoting(self) -> "Delimited":
        """Decide, from the whole file, whether " encloses cells or is part of the text."""
        quoted = replace(self, quoted=True)
        plain_is_even = len({len(cells) for _, cells in self.rows()}) <= 1
        first = next(self.rows(), (0, [""]))[1]
        enclosed = [re.fullmatch(r'".+"', cell) is not None for cell in first]
        try:
            needed = False
            for (_, cells), (_, plain) in zip(quoted.rows(), self.rows(), strict=False):
                if cells != plain:
                    if plain_is_even and any(map(self._swallows_rows, cells)):
                        return self
                    # Writers of TSV quote a cell only for a reason, or else from the first row.
                    needed = needed or any(re.search(r'["\t\r\n,;]', c) for c in cells)
        except _BrokenQuoting:
            if plain_is_even and not all(enclosed):
                return self
            raise
        needed = needed or self.delimiter != "\t" or enclosed[0]
        return quoted if needed or not plain_is_even else self

    def _swallows_rows(self, cell: str) -> bool:
        return self.delimiter in cell and ("\n" in cell or "\r" in cell)


class _BrokenQuoting(InputError):
    pass


def cells_of(line: str, delimiter: str) -> list[str]:
    """One line's cells, read leniently, to tell what kind of file it is from."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def column_key(name: str) -> str:
    """A header cell without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())
