"""The result of comparing pairs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hf_cosdisc.errors import Unavailable
from hf_cosdisc.formula.verdict import Verdict


@dataclass(frozen=True, eq=False)
class Comparison:
    """Arrays with a value for each pair.

    `score` is discounted, and `cosine` is the same without α. Each side has its frequency, as a
    share of the corpus, and whether the table has it. At level `tokens` the score is F1.
    """

    score: np.ndarray
    cosine: np.ndarray
    frequency_a: np.ndarray
    frequency_b: np.ndarray
    seen_a: np.ndarray = field(repr=False)
    seen_b: np.ndarray = field(repr=False)
    precision: np.ndarray | None = None
    recall: np.ndarray | None = None
    verdict: Verdict | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.score)

    @property
    def same(self) -> np.ndarray:
        """Whether the two have the same meaning."""
        return self._verdict().same(self.score)

    @property
    def probability(self) -> np.ndarray:
        """The probability that they have."""
        return self._verdict().probability(self.score)

    @property
    def log_frequency(self) -> np.ndarray:
        """The mean of the two sides' log2 frequencies."""
        mean: np.ndarray = (np.log2(self.frequency_a) + np.log2(self.frequency_b)) / 2
        return mean

    def _verdict(self) -> Verdict:
        if self.verdict is None:
            raise Unavailable(
                "This fit has no verdict or probability: those need a threshold, which is fitted "
                "on labelled word pairs. Use .score, or fit at level word with labels."
            )
        return self.verdict


def result_columns(found: Comparison) -> dict[str, list[Any]]:
    """A comparison as plain lists, rounded to the digits that float32 supports."""
    arrays = {"score": found.score, "cosine": found.cosine}
    if found.precision is not None and found.recall is not None:
        arrays |= {"precision": found.precision, "recall": found.recall}
    if found.verdict is not None:
        arrays |= {"same": found.same, "probability": found.probability}
    arrays |= {"frequency1": found.frequency_a, "frequency2": found.frequency_b}
    arrays["in_table"] = found.seen_a & found.seen_b
    return {
        name: values.tolist() if values.dtype == bool else [float(f"{v:.7g}") for v in values]
        for name, values in arrays.items()
    }
