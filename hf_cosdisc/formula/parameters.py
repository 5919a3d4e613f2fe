"""The saved parameters of a fit: all that scoring needs but tensors and frequency tables."""

from typing import Annotated, Literal, Self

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
from hf_cosdisc.formula.matching import Penalties, Weighting

PoolingMode = Literal["mean", "weightedmean", "cls", "lasttoken"]


class Frozen(BaseModel):
    """The base of all that is saved as JSON: immutable, with no unknown keys and no NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed. `model_copy` alone would take a misspelt name."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}.")
        return self.model_copy(update=changes)


class Reranking(Frozen):
    """A pair scores the model's own similarity, plus up to four weighted terms.

    Attributes:
        weight: That of contextual matching, which is the only one in format 2.
        embeddings, stems, phrases: Those of the three ways to match the query's words.
        unrelated, span: The similarity of unrelated texts, and how far above it a copy scores.
        unrelated_matching: Their contextual matching, towards which a long document's is drawn.
        dimensions: The width that the model's vectors are truncated to.
    """

    weight: NonNegativeFloat
    embeddings: NonNegativeFloat = 0
    stems: NonNegativeFloat = 0
    phrases: NonNegativeFloat = 0
    unrelated: float = 0
    span: NonNegativeFloat = 1
    unrelated_matching: float | None = None
    query_prompt: str = ""
    dimensions: PositiveInt | None = None
    backend: Literal["torch", "onnx", "openvino"] = "torch"

    @property
    def word_weights(self) -> tuple[float, float, float]:
        return self.embeddings, self.stems, self.phrases

    @property
    def matches_words(self) -> bool:
        return any(self.word_weights)

    @property
    def is_contextual(self) -> bool:
        return bool(self.weight) or not self.matches_words


class Parameters(Frozen):
    """A `validation_alias` is the key that a field is saved under.

    Attributes:
        layers: The hidden layers to average. 0 is the embedding layer.
        token_type: The token type id of every token.
        echo: Whether a decoder reads the text, the target alone, and the text again.
        pooling, weighting: How a text's tokens are pooled, and how much each counts.
        discount, calibration: α and the threshold, for the languages that the fit was made on.
        discounts, calibrations: The same by language, which come first. See `language_key`.
        prompt: What replaces the model's default prompt.
        penalties: At level "tokens", the metric's terms. With none, it has bert-score's formula.
        answer_penalties: What replaces them for task "answers".
    """

    layers: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=256)]
    token_type: NonNegativeInt = 0
    echo: bool = Field(default=False, validation_alias="twice")
    pooling: PoolingMode = "mean"
    weighting: Weighting | None = None
    discount: Annotated[DiscountCurve, Field(discriminator="kind")] | None = None
    calibration: Calibration | None = Field(default=None, validation_alias="verdict")
    discounts: dict[str, ExponentialDiscount] = {}
    calibrations: dict[str, Calibration] = Field(default={}, validation_alias="verdicts")
    prompt: str | None = None
    reranking: Reranking | None = None
    penalties: Penalties | None = None
    answer_penalties: Penalties | None = None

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
        return bool(self.calibration or self.calibrations)


def language_key(first: str, second: str) -> str:
    """The key of the calibration for a pair in these languages: "de", or across two, "de-en"."""
    return "-".join(sorted({first, second}))
