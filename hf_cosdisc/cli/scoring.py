"""Scoring a pair file in a stream, in memory that does not grow with the file."""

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
        results = result_columns(model.compare([], []))
        self._count, own = self._check()
        reserved, taken = (set(map(column_key, names)) for names in (results, [*own, *results]))
        self._renamed = {name: _unused(name, taken) for name in own if column_key(name) in reserved}
        self.columns = [*(self._renamed.get(name, name) for name in own), *results]
        self.columns += ["left_out"] if file.skipped else []

    def __iter__(self) -> Iterator[dict[str, Any]]:
        reasons = set()
        with progress("Scoring", total=self._count, unit="pair") as bar:
            for part in _parts(self._file.rows(with_skipped=True)):
                rows = [row for row in part if row.where not in self._file.skipped]
                found = self._model.pipeline.compare(*_sides(list(map(self._pair, rows))))[0]
                for n, reason in found.calibrations.withheld.items() if found.calibrations else ():
                    if reason not in reasons:
                        logger.warning("%s has no verdict. %s", rows[n].where, reason)
                    reasons.add(reason)
                results = result_columns(found)
                positions = {row.where: n for n, row in enumerate(rows)}
                for row in part:
                    cells = {self._renamed.get(name, name): row.cells[name] for name in row.cells}
                    if (position := positions.get(row.where)) is None:
                        yield cells | dict.fromkeys(results) | {"left_out": WORD_IS_ABSENT}
                    else:
                        yield cells | {name: values[position] for name, values in results.items()}
                bar.update(len(rows))

    def _pair(self, row: Row) -> Pair:
        model = self._model
        targets, default = model.preprocessor.has_targets, model.fit.lexicon.language
        pair = parse_pair(
            self._file.cells(row.record()), targets, self._language, default, labelled=False
        )
        return Pair(pair.first.cleaned(), pair.second.cleaned())

    def _check(self) -> tuple[int, list[str]]:
        """The number of rows and their columns. Raises all bad rows together."""
        level, count, problems = self._model.preprocessor, 0, []
        columns: dict[str, None] = {}
        languages: set[str] = set()
        first: list[Pair] = []
        sample = level.batch([]).frequencies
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
                batch = level.batch_of_pairs(*_sides(pairs), places.__getitem__)
                sample = Frequencies.joined([sample, batch.frequencies[:: 100 if count else 1]])
            except RowErrors as error:
                problems += error.problems
            languages |= {use.language for side in _sides(pairs) for use in side}
            first = first or pairs
            count += len(rows)
        if problems:
            raise RowErrors(problems)
        check_model_knows(self._model.backbone, self._model.fit, languages)
        level.lexicon.check_used(languages)
        if check_languages(self._model.backbone, self._model.fit, *_sides(first), strict=False):
            sample.check_coverage()
        return count, list(columns)


def _sides(pairs: list[Pair]) -> tuple[list[Use], list[Use]]:
    return [pair.first for pair in pairs], [pair.second for pair in pairs]


def _unused(name: str, taken: set[str]) -> str:
    while column_key(name) in taken:
        name = f"input_{name}"
    return name


def _parts(rows: Iterable[Row]) -> Iterator[list[Row]]:
    return parts(rows, lambda row: len(str(row.cells)), _CHARACTERS_AT_ONCE)
