"""Scoring a pair file in a stream, in memory that does not grow with the file."""

from collections.abc import Iterable, Iterator
from typing import Any

from hf_cosdisc.data.columns import Pair, parse_pair
from hf_cosdisc.data.pair_file import PairFile
from hf_cosdisc.delimited import column_key
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError, RowErrors
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.model import CosDisc
from hf_cosdisc.parts import parts
from hf_cosdisc.pipeline.comparison import result_columns
from hf_cosdisc.progress import progress
from hf_cosdisc.rows import Row

_CHARACTERS_AT_ONCE = 500_000


class ScoredFile:
    """Checks every row when it is made; iterating then gives each row with its results.

    A column of the user's that has a result's name is kept as `input_<name>`.
    """

    def __init__(self, model: CosDisc, file: PairFile, language: Languages = None) -> None:
        self._model, self._file, self._language = model, file, language
        results = result_columns(model.pipeline.compare(model.reader, [], []))
        self._count, own = self._check()
        reserved, taken = (set(map(column_key, names)) for names in (results, [*own, *results]))
        self._renamed = {name: _unused(name, taken) for name in own if column_key(name) in reserved}
        self.columns = [*(self._renamed.get(name, name) for name in own), *results]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        model = self._model
        with progress("Scoring", total=self._count, unit="pair") as bar:
            for rows in _parts(self._file.rows()):
                pairs = [self._pair(row) for row in rows]
                first, second = [p.first for p in pairs], [p.second for p in pairs]
                results = result_columns(model.pipeline.compare(model.reader, first, second))
                for n, row in enumerate(rows):
                    own = {self._renamed.get(name, name): cell for name, cell in row.cells.items()}
                    yield own | {name: values[n] for name, values in results.items()}
                bar.update(len(rows))

    def _pair(self, row: Row) -> Pair:
        model = self._model
        targets, default = model.pipeline.has_targets, model.fit.lexicon.language
        pair = parse_pair(self._file.cells(row), targets, self._language, default, labelled=False)
        return Pair(pair.first.cleaned(), pair.second.cleaned())

    def _check(self) -> tuple[int, list[str]]:
        """The number of rows and their columns. Raises all bad rows together."""
        pipeline, splitter = self._model.pipeline, self._model.reader.splitter
        count, problems = 0, []
        columns: dict[str, None] = {}
        sample: list[Use] = []
        languages: set[str] = set()
        for rows in progress("Checking", _parts(self._file.rows()), unit="part"):
            good, found = [], {}
            for n, row in enumerate(rows):
                try:
                    pair = self._pair(row)
                except InputError as error:
                    found[n] = str(error)
                else:
                    good += [(n, pair.first), (n, pair.second)]
                    columns |= dict.fromkeys(row.cells)
            pieces = splitter.split([use.text for _, use in good])
            for (n, use), (ids, offsets) in zip(good, pieces, strict=True):
                try:
                    pipeline.windows(splitter, use, ids, offsets)
                except InputError as error:
                    found[n] = str(error)
            languages |= {use.language for _, use in good}
            problems += [(rows[n].where, what) for n, what in sorted(found.items())]
            sample += [use for _, use in good[:: 100 if count else 1]][: 5000 - len(sample)]
            count += len(rows)
        if problems:
            raise RowErrors(problems)
        for language in languages:
            pipeline.fit.lexicon.table(language)
        pipeline.fit.lexicon.check_used(languages)
        pipeline.check_coverage(sample)
        return count, list(columns)


def _unused(name: str, taken: set[str]) -> str:
    while column_key(name) in taken:
        name = f"input_{name}"
    return name


def _parts(rows: Iterable[Row]) -> Iterator[list[Row]]:
    return parts(rows, lambda row: len(str(row.cells)), _CHARACTERS_AT_ONCE)
