"""Checking the metric's input: columns of predictions, references and labels become rows."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from hf_cosdisc.data.pair_columns import parse_label
from hf_cosdisc.errors import InputError, as_list, check_rows, excerpt
from hf_cosdisc.frequency.words import clean
from hf_cosdisc.inputs.batch import RowNames
from hf_cosdisc.inputs.levels import Level
from hf_cosdisc.inputs.targets import Use, check_text, marks_a_word


@dataclass(frozen=True, slots=True)
class Row:
    """A prediction, which is None if it is empty, and at least one reference."""

    prediction: Use | None
    references: list[Use]
    label: int | None


@dataclass(frozen=True)
class RowParser:
    """`languages` are those of the predictions and of the references."""

    level: type[Level]
    languages: tuple[str, str]

    def rows(self, columns: dict[str, object], row_name: RowNames = "row {}".format) -> list[Row]:
        """`columns` holds the predictions, the references and any labels, in that order."""
        lists = {title: as_list(column, title) for title, column in columns.items()}
        if len(lengths := {len(column) for column in lists.values()}) > 1:
            sizes = ", ".join(f"{len(column)} {title}" for title, column in lists.items())
            raise InputError(f"There are {sizes}: row {min(lengths)} is incomplete.")
        rows = zip(*lists.values(), strict=True)
        return check_rows(lambda cells: self._row(*cells), rows, row_name)

    def _row(self, prediction_cell: object, reference_cell: object, *label_cell: object) -> Row:
        prediction, references = self._prediction(prediction_cell), self._references(reference_cell)
        if prediction:
            if all(marks_a_word(use.text) for use in (prediction, *references)):
                raise InputError('both texts mark a <t>word</t>, which needs level="word".')
            self.level.check_length(prediction, max(references, key=lambda use: len(use.text)))
        return Row(prediction, references, _label(*label_cell) if label_cell else None)

    def _prediction(self, cell: object) -> Use | None:
        texts = cell_items(cell)
        if len(texts) != 1:
            raise InputError(f"expected one output, got {len(texts)}: {excerpt(cell)}.")
        return self._use(texts[0], self.languages[0])

    def _references(self, cell: object) -> list[Use]:
        texts = cell_items(cell)
        if len(texts) > 1 and all(isinstance(text, Real) for text in texts):
            raise InputError(
                f"the references {excerpt(cell)} may be token ids. Decode them, or if they are "
                "answers, give them as text."
            )
        references = [use for text in texts if (use := self._use(text, self.languages[1]))]
        if not references:
            raise InputError("a reference is empty, and the row has no other.")
        return references

    def _use(self, value: object, language: str) -> Use | None:
        text = check_text(_number_as_text(value))
        if (cleaned := clean(text)) != text:  # A text that is clean already is not kept twice.
            text = cleaned
        if not text:
            return None
        if self.level.has_targets:
            return self.level.parse_item(text, language).cleaned()
        return Use(text, (), language)  # Here <t> and </t> are text like any other.


def _label(cell: object) -> int:
    label = parse_label(cell)
    if label not in (0, 1):
        raise InputError(f"the label {excerpt(cell)} is not yes or no (1 or 0).")
    return int(label)


def cell_items(cell: object) -> list[object]:
    """The items of a cell that holds several, or else the cell in a list."""
    cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
    return list(cell) if isinstance(cell, list | tuple) else [cell]


def _number_as_text(value: object) -> object:
    """A table's reader turns the answer "1969" into 1969, or beside an empty cell into 1969.0."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return str(value).removesuffix(".0") if is_number and str(value) != "nan" else value
