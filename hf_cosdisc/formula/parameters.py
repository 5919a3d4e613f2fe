"""All that turns hidden states into scores and predictions, except for tensors and frequencies."""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from hf_cosdisc.formula.calibration import Calibration
from hf_cosdisc.formula.discount import DiscountCurve, ExponentialDiscount
from hf_cosdisc.formula.matching import Weighting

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
    """With `echo`, a decoder reads the text, the target and the text again.

    `discounts` and `verdicts` are those of single languages, and come before the general ones. A
    verdict across two languages is filed under both, as "de-en". `prompt` replaces the model's.
    """

    layers: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=256)]
    token_type: NonNegativeInt = 0
    echo: bool = Field(default=False, validation_alias="twice")
    pooling: PoolingMode = "mean"
    weighting: Weighting | None = None
    discount: Annotated[DiscountCurve, Field(discriminator="kind")] | None = None
    verdict: Calibration | None = None
    discounts: dict[str, ExponentialDiscount] = {}
    verdicts: dict[str, Calibration] = {}
    prompt: str | None = None
    reranking: Reranking | None = None

    @model_serializer(mode="wrap")
    def _under_saved_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        """Files and signatures know a field that has a `validation_alias` by that name."""
        fields = type(self).model_fields
        return {
            str(fields[name].validation_alias or name): value
            for name, value in serialize(self).items()
        }

    @property
    def has_discount(self) -> bool:
        return bool(self.discount or self.discounts)

    @property
    def is_calibrated(self) -> bool:
        return bool(self.verdict or self.verdicts)


def language_key(first: str, second: str) -> str:
    """What the verdict for a pair in these two languages is filed under."""
    return "-".join(sorted({first, second}))
