"""Predictions with their references, checked and cleaned."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.encoding.batch import RowNames
from hf_cosdisc.encoding.targets import Use, check_text, marks_a_word
from hf_cosdisc.errors import InputError, as_list, check_rows, excerpt
from hf_cosdisc.frequency.cleaning import clean
from hf_cosdisc.levels.base import Level


@dataclass(frozen=True, slots=True)
class Row:
    """An empty prediction is None."""

    prediction: Use | None
    references: list[Use]
    label: int | None


@dataclass(frozen=True)
class RowParser:
    """`languages` are the predictions' and the references'."""

    level: type[Level]
    languages: tuple[str, str]

    def rows(self, columns: dict[str, object], name: RowNames = "row {}".format) -> list[Row]:
        """`columns` are the predictions, the references and any labels, under their names."""
        lists = {title: as_list(column, title) for title, column in columns.items()}
        if len(lengths := {len(column) for column in lists.values()}) > 1:
            sizes = ", ".join(f"{len(column)} {title}" for title, column in lists.items())
            raise InputError(f"There are {sizes}: row {min(lengths)} is incomplete.")
        cells = zip(*lists.values(), strict=True)
        return check_rows(lambda own: self._row(*own), cells, name)

    def _row(self, predicted: object, given: object, *labels: object) -> Row:
        outputs, texts = _listed(predicted), _listed(given)
        if len(outputs) != 1:
            raise InputError(f"expected one output, got {len(outputs)}: {excerpt(predicted)}.")
        if len(texts) > 1 and all(isinstance(text, Real) for text in texts):
            raise InputError(
                f"the references {excerpt(given)} may be token ids. Decode them, or if they are "
                "answers, give them as text."
            )
        references = [use for text in texts if (use := self._use(text, self.languages[1]))]
        if not references:
            raise InputError("a reference is empty, and the row has no other.")
        if labels and parse_label(labels[0]) not in (0, 1):
            raise InputError(f"the label {excerpt(labels[0])} is not yes or no (1 or 0).")
        prediction = self._use(outputs[0], self.languages[0])
        if prediction:
            if all(marks_a_word(use.text) for use in (prediction, *references)):
                raise InputError('both texts mark a <t>word</t>, which needs level="word".')
            self.level.check_length(prediction, max(references, key=lambda use: len(use.text)))
        return Row(prediction, references, int(parse_label(labels[0])) if labels else None)

    def _use(self, text: object, language: str) -> Use | None:
        checked = check_text(_number_as_text(text))
        cleaned = clean(checked)
        # A text that was clean already is not kept twice.
        own = checked if cleaned == checked else cleaned
        if own and not self.level.has_targets:
            return Use(own, (), language)  # Markers are text like any other.
        return self.level.parse_item(own, language).cleaned() if own else None


def _listed(cell: object) -> list[object]:
    cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
    return list(cell) if isinstance(cell, list | tuple) else [cell]


def _number_as_text(value: object) -> object:
    """A table's reader turns the answer "1969" into 1969, or beside an empty cell into 1969.0."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return str(value).removesuffix(".0") if is_number and str(value) != "nan" else value
