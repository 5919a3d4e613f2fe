"""All that turns hidden states into scores and predictions, except for tensors and frequencies."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from scipy.special import expit, log_expit

from hf_cosdisc.formula.discount import DiscountCurve, ExponentialDiscount
from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.statistics import Array, best_threshold


@dataclass(frozen=True)
class Calibration:
    """A threshold on the score, and a logistic curve around it.

    The other two thresholds are the baselines' own, fitted on the same pairs.
    """

    threshold: float
    sharpness: float
    plain_threshold: float
    undiscounted_threshold: float

    @classmethod
    def fitted(
        cls, scores: Array, cosines: Array, plain: Array, shares: Array, weights: Array
    ) -> "Calibration":
        """The threshold that says "same" as often as people do, which few pairs can pin down."""
        threshold = matching_threshold(scores, shares, weights)
        slope = sharpness(scores, threshold, shares, weights)
        baselines = (
            best_threshold(plain, shares, weights),
            matching_threshold(cosines, shares, weights),
        )
        return cls(threshold, slope, *baselines)


@dataclass(frozen=True, eq=False)
class PairCalibrations:
    """A Verdict for each pair, as arrays. `withheld` says why some pairs have none."""

    threshold: Array
    sharpness: Array
    plain_threshold: Array
    undiscounted_threshold: Array
    withheld: Mapping[int, str]

    @classmethod
    def of(
        cls, verdicts: Sequence[Calibration | None], withheld: Mapping[int, str]
    ) -> "PairCalibrations":
        fields = {own: astuple(own) if own else (np.nan,) * 4 for own in set(verdicts)}
        threshold, slope, plain, undiscounted = np.reshape([fields[v] for v in verdicts], (-1, 4)).T
        return cls(threshold, slope, plain, undiscounted, withheld)

    def same(self, scores: Array) -> Array:
        return scores > self.threshold

    def probability(self, scores: Array) -> Array:
        probability: Array = expit(self.sharpness * (scores - self.threshold))
        return probability


def matching_threshold(scores: Array, shares: Array, weights: Array) -> float:
    return best_threshold(scores, shares, weights, smoothing=0, spare=1)


def sharpness(scores: Array, threshold: float, shares: Array, weights: Array) -> float:
    """The slope of the likeliest logistic curve through the threshold."""
    from scipy.optimize import minimize_scalar

    spread = float(scores.std()) or 1.0
    margins = (scores - threshold) / spread
    # Labels are taken as 1% unsure, which keeps the slope finite when the classes are apart.
    soft = 0.01 + 0.98 * shares

    def loss(slope: float) -> float:
        likelihood = soft * log_expit(slope * margins) + (1 - soft) * log_expit(-slope * margins)
        return -float(weights @ likelihood)

    return float(minimize_scalar(loss, bounds=(0.01, 50), method="bounded").x) / spread


PoolingMode = Literal["mean", "weightedmean", "cls", "lasttoken"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Reranking(Frozen):
    """A pair scores the model's own cosine plus `weight` times the query's matching.

    `dimensions` is how many of its own the model's vectors are truncated to.
    """

    weight: NonNegativeFloat
    query_prompt: str = ""
    dimensions: PositiveInt | None = None


class Parameters(Frozen):
    """With `twice`, a decoder reads the text, the target and the text again.

    `discounts` and `verdicts` are those of single languages, and come before the general ones. A
    verdict across two languages is filed under both, as "de-en". `prompt` replaces the model's.
    """

    layers: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=256)]
    token_type: NonNegativeInt = 0
    twice: bool = False
    pooling: PoolingMode = "mean"
    weighting: Weighting | None = None
    discount: Annotated[DiscountCurve, Field(discriminator="kind")] | None = None
    verdict: Calibration | None = None
    discounts: dict[str, ExponentialDiscount] = {}
    verdicts: dict[str, Calibration] = {}
    prompt: str | None = None
    reranking: Reranking | None = None

    @property
    def has_discount(self) -> bool:
        return bool(self.discount or self.discounts)

    @property
    def is_calibrated(self) -> bool:
        return bool(self.verdict or self.verdicts)


def language_key(first: str, second: str) -> str:
    """What the verdict for a pair in these two languages is filed under."""
    return "-".join(sorted({first, second}))
