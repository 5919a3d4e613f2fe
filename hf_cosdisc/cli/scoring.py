"""The rows that `cosdisc score` writes, streamed in memory that does not grow with the file."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from hf_cosdisc.data.pair_columns import Pair, parse_pair
from hf_cosdisc.data.pair_files import PairFile
from hf_cosdisc.errors import InputError, RowErrors
from hf_cosdisc.fits.languages import check_languages, check_model_knows
from hf_cosdisc.fits.pipeline import result_columns
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.inputs.targets import WORD_IS_ABSENT, Use
from hf_cosdisc.io.columns import column_key
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.tables import Row
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.model import CosDisc

logger = logging.getLogger(__name__)

_CHARACTERS_AT_ONCE = 500_000


class ScoredFile:
    """Checks every row when it is made; iterating then gives each row with its results.

    A column of the user's that has a result's name is kept as `input_<name>`. A published row
    that lacks its word is kept too, with no results and with the reason under `left_out`.
    """

    def __init__(self, model: CosDisc, file: PairFile, language: Languages = None) -> None:
        self._model, self._file, self._language = model, file, language
        self._result_names = list(result_columns(model.compare([], [])))
        self._row_count, input_names = self._check()
        self._renamed = _renames(input_names, self._result_names)
        self.columns = [self._renamed.get(name, name) for name in input_names] + self._result_names
        if file.skipped:
            self.columns.append("left_out")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        no_results = dict.fromkeys(self._result_names) | {"left_out": WORD_IS_ABSENT}
        warned: set[str] = set()
        with progress("Scoring", total=self._row_count, unit="pair") as bar:
            for part in _parts(self._file.rows(with_skipped=True)):
                rows = [row for row in part if row.where not in self._file.skipped]
                results = self._results(rows, warned)
                for row in part:
                    cells = {self._renamed.get(name, name): row.cells[name] for name in row.cells}
                    yield cells | results.get(row.where, no_results)
                bar.update(len(rows))

    def _results(self, rows: list[Row], warned: set[str]) -> dict[str, dict[str, Any]]:
        """Each row's results, by its place. A reason for a missing prediction is logged once."""
        comparison, _ = self._model.pipeline.compare(*_sides(list(map(self._pair, rows))))
        withheld = comparison.calibrations.withheld if comparison.calibrations else {}
        for number, reason in withheld.items():
            if reason not in warned:
                logger.warning("%s has no prediction. %s", rows[number].where, reason)
                warned.add(reason)
        columns = result_columns(comparison)
        return {
            row.where: {name: values[number] for name, values in columns.items()}
            for number, row in enumerate(rows)
        }

    def _pair(self, row: Row) -> Pair:
        cells = self._file.cells(row.record())
        has_targets, default = (
            self._model.preprocessor.has_targets,
            self._model.fit.lexicon.language,
        )
        pair = parse_pair(cells, has_targets, self._language, default, labelled=False)
        return Pair(pair.first.cleaned(), pair.second.cleaned())

    def _check(self) -> tuple[int, list[str]]:
        """The number of rows and their columns. Raises all bad rows together."""
        model, count, problems = self._model, 0, []
        columns: dict[str, None] = {}
        languages: set[str] = set()
        first_part: list[Pair] = []
        sample = model.preprocessor.batch([]).frequencies
        for rows in progress("Checking", _parts(self._file.rows()), unit="part"):
            pairs, places = [], []
            for row in rows:
                try:
                    pairs.append(self._pair(row))
                except InputError as error:
                    problems.append((row.where, str(error)))
                else:
                    places.append(row.where)
                    columns |= dict.fromkeys(row.cells)
            try:
                batch = model.preprocessor.batch_of_pairs(*_sides(pairs), places.__getitem__)
                # To judge the table's coverage: all of the first part, and 1% of each later one.
                sample = Frequencies.joined([sample, batch.frequencies[:: 100 if count else 1]])
            except RowErrors as error:
                problems += error.problems
            languages |= {use.language for side in _sides(pairs) for use in side}
            first_part = first_part or pairs
            count += len(rows)
        if problems:
            raise RowErrors(problems)
        check_model_knows(model.backbone, model.fit, languages)
        model.fit.lexicon.check_used(languages)
        if check_languages(model.backbone, model.fit, *_sides(first_part), strict=False):
            sample.check_coverage()
        return count, list(columns)


def _sides(pairs: list[Pair]) -> tuple[list[Use], list[Use]]:
    return [pair.first for pair in pairs], [pair.second for pair in pairs]


def _renames(input_names: list[str], result_names: list[str]) -> dict[str, str]:
    """An unused name for each input column that is called like a result."""
    reserved = set(map(column_key, result_names))
    taken = reserved | set(map(column_key, input_names))
    renames = {name: name for name in input_names if column_key(name) in reserved}
    for name in renames:
        while column_key(renames[name]) in taken:
            renames[name] = f"input_{renames[name]}"
    return renames


def _parts(rows: Iterable[Row]) -> Iterator[list[Row]]:
    return parts(rows, lambda row: len(str(row.cells)), _CHARACTERS_AT_ONCE)
