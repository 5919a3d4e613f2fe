"""The result of comparing pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from hf_cosdisc.errors import Unavailable
from hf_cosdisc.formula.calibration import PairCalibrations
from hf_cosdisc.frequency.lexicon import Frequencies


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Arrays with a value for each pair.

    `score` is discounted, and `cosine` is the same without α. Each side has its frequency, as a
    share of the corpus, and whether the table has it. At level `tokens` the score is F1.
    """

    score: np.ndarray
    cosine: np.ndarray
    frequency_a: np.ndarray
    frequency_b: np.ndarray
    seen_a: np.ndarray
    seen_b: np.ndarray
    precision: np.ndarray | None = None
    recall: np.ndarray | None = None
    calibrations: PairCalibrations | None = None

    def __len__(self) -> int:
        return len(self.score)

    def __repr__(self) -> str:
        shown = {"score": self.score}
        if self.calibrations is not None:
            shown["same"] = self.calibrations.same(self.score)
            shown["probability"] = self.calibrations.probability(self.score)
            if self.calibrations.withheld:
                for name in "same", "probability":
                    shown[name] = shown[name].astype(object)
                    shown[name][list(self.calibrations.withheld)] = None
        others = ("cosine", "precision", "recall", "frequency_a", "frequency_b")
        shown |= {name: values for name in others if (values := getattr(self, name)) is not None}
        return f"Comparison({', '.join(f'{name}={values!r}' for name, values in shown.items())})"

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

    def _verdict(self) -> PairCalibrations:
        if self.calibrations is None:
            raise Unavailable(
                "This fit has no verdict or probability: those need a threshold, fitted under the "
                "same prompt. Use .score, or model.calibrate(pairs) with 30 or more labelled "
                "word pairs or text pairs."
            )
        for row, reason in self.calibrations.withheld.items():
            raise Unavailable(f"There is no verdict for row {row}. {reason}")
        return self.calibrations


def of_vectors(vectors: Tensor, frequencies: Frequencies) -> Comparison:
    """Compare the first half of the uses' discounted vectors with the second."""
    first, second = vectors.unflatten(0, (2, len(vectors) // 2))
    score = (first * second).sum(-1)
    cosine = (score / (first.norm(dim=-1) * second.norm(dim=-1)).clamp(min=1e-30)).clamp(-1, 1)
    return _comparison(score, cosine, frequencies)


def of_matches(matches: Tensor, frequencies: Frequencies) -> Comparison:
    """`matches` are `greedy_match`'s, and `frequencies` the first side's, then the second's."""
    (precision, recall, f1), (_, _, undiscounted) = matches.cpu()
    return _comparison(
        f1, undiscounted, frequencies, precision=precision.numpy(), recall=recall.numpy()
    )


def _comparison(score: Tensor, cosine: Tensor, frequencies: Frequencies, **more: Any) -> Comparison:
    frequency_a, frequency_b = np.exp2(frequencies.log).reshape(2, -1)
    seen_a, seen_b = frequencies.seen.reshape(2, -1)
    scores = score.cpu().numpy(), cosine.cpu().numpy()
    return Comparison(*scores, frequency_a, frequency_b, seen_a, seen_b, **more)


def result_columns(found: Comparison) -> dict[str, list[Any]]:
    """A comparison as plain lists, rounded to the digits that float32 supports."""
    arrays = {"score": found.score, "cosine": found.cosine}
    if found.precision is not None and found.recall is not None:
        arrays |= {"precision": found.precision, "recall": found.recall}
    if found.calibrations is not None:
        arrays["same"] = found.calibrations.same(found.score)
        arrays["probability"] = found.calibrations.probability(found.score)
    arrays |= {"frequency1": found.frequency_a, "frequency2": found.frequency_b}
    arrays["in_table"] = found.seen_a & found.seen_b
    columns: dict[str, list[Any]] = {
        name: values.tolist() if values.dtype == bool else [float(f"{v:.7g}") for v in values]
        for name, values in arrays.items()
    }
    for row in found.calibrations.withheld if found.calibrations else ():
        columns["same"][row] = columns["probability"][row] = None
    return columns
