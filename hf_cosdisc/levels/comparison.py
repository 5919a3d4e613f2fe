"""The result of comparing pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import Unavailable
from hf_cosdisc.formula.verdict import Verdict
from hf_cosdisc.frequency.lexicon import Frequencies

UNSEEN_CONTEXT = (
    "The texts are the same up to the target, and this fit of a decoder ignores what follows it. "
    "Fit the model again with cosdisc fit, or use the shipped fit: new fits read the whole text."
)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Arrays with a value for each pair.

    `score` is discounted, and `cosine` is the same without α. Each side has its frequency, as a
    share of the corpus, and whether the table has it. At level `tokens` the score is F1.
    `unseen_context` are the pairs that the fit cannot tell apart, and so gives no verdict on.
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
    unseen_context: Sequence[int] = field(default=(), repr=False)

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
        if self.unseen_context:
            rows = ", ".join(map(str, self.unseen_context[:10]))
            raise Unavailable(f"There is no verdict for row {rows}. {UNSEEN_CONTEXT}")
        return self.verdict


def of_vectors(vectors: Tensor, frequencies: Frequencies, verdict: Verdict | None) -> Comparison:
    """Compare the first half of the uses' discounted vectors with the second."""
    first, second = vectors.unflatten(0, (2, len(vectors) // 2))
    score = (first * second).sum(-1)
    cosine = (score / (first.norm(dim=-1) * second.norm(dim=-1)).clamp(min=1e-30)).clamp(-1, 1)
    return _comparison(score, cosine, frequencies, verdict=verdict)


def alike_up_to_target(first: Sequence[Use], second: Sequence[Use]) -> list[int]:
    """The pairs whose texts differ only after the target."""
    return [
        row
        for row, (a, b) in enumerate(zip(first, second, strict=True))
        if a.text != b.text and a.spans == b.spans and b.text.startswith(a.text[: a.spans[-1][1]])
    ]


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
    if found.verdict is not None:
        arrays["same"] = found.verdict.same(found.score)
        arrays["probability"] = found.verdict.probability(found.score)
    arrays |= {"frequency1": found.frequency_a, "frequency2": found.frequency_b}
    arrays["in_table"] = found.seen_a & found.seen_b
    columns: dict[str, list[Any]] = {
        name: values.tolist() if values.dtype == bool else [float(f"{v:.7g}") for v in values]
        for name, values in arrays.items()
    }
    for row in found.unseen_context:
        columns["same"][row] = columns["probability"][row] = None
    return columns
