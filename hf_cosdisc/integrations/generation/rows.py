"""Predictions with their references, checked and cleaned."""

from dataclasses import dataclass

import numpy as np

from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.encoding.batch import RowNames
from hf_cosdisc.encoding.targets import Use, check_text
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
        texts = given if isinstance(given, list | tuple | np.ndarray) else [given]
        references = [use for text in texts if (use := self._use(text, self.languages[1]))]
        if not references:
            raise InputError("a reference is empty, and the row has no other.")
        if labels and parse_label(labels[0]) not in (0, 1):
            raise InputError(f"the label {excerpt(labels[0])} is not yes or no (1 or 0).")
        prediction = self._use(predicted, self.languages[0], is_generated=True)
        if prediction:
            self.level.check_length(prediction, max(references, key=lambda use: len(use.text)))
        return Row(prediction, references, int(parse_label(labels[0])) if labels else None)

    def _use(self, text: object, language: str, is_generated: bool = False) -> Use | None:
        checked = check_text(text)
        cleaned = clean(checked)
        # A text that was clean already is not kept twice.
        own = checked if cleaned == checked else cleaned
        if own and is_generated and not self.level.has_targets:
            return Use(own, (), language)  # A model may emit anything, markers too.
        return self.level.parse_item(own, language).cleaned() if own else None
