"""A fit's parameters, and the record of how it was made."""

from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from hf_cosdisc.encoding.fingerprint import Fingerprint
from hf_cosdisc.encoding.pooling_mode import PoolingMode
from hf_cosdisc.formula.discount import Discount
from hf_cosdisc.formula.pooling import Weighting
from hf_cosdisc.formula.verdict import Verdict

Level = Literal["word", "sentence", "tokens"]
# In order of preference, where a folder has several.
Method = Literal["calibrated", "unlabelled", "paper", "plain"]
LEVELS: tuple[Level, ...] = get_args(Level)
METHODS: tuple[Method, ...] = get_args(Method)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class BaseModelRecord(Frozen):
    """`name` is a Hub id or an absolute path, and empty for a model that came from neither."""

    name: str
    revision: Annotated[str, Field(pattern=r"^[\w./-]+$")] | None = None
    fingerprint: Fingerprint


class TrainingSet(Frozen):
    name: str
    rows: int
    licence: str = ""


class Step(Frozen):
    """One thing that the fit tried, and its measures on held-out training data."""

    name: str
    kept: bool
    detail: str = ""
    measures: dict[str, float] = {}


class Result(Frozen):
    """The measures of the fit, or of a baseline, on one data set."""

    data: str
    rows: int
    system: str
    measures: dict[str, float]
    intervals: dict[str, tuple[float, float]] = {}


class Record(Frozen):
    data: tuple[TrainingSet, ...] = ()
    seed: int | None = None
    steps: tuple[Step, ...] = ()
    results: tuple[Result, ...] = ()
    notes: tuple[str, ...] = ()


class Parameters(Frozen):
    """All that turns hidden states into scores, except for tensors and frequencies."""

    layers: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=256)]
    token_type: NonNegativeInt = 0
    pooling: PoolingMode = "mean"
    weighting: Weighting | None = None
    discount: Annotated[Discount, Field(discriminator="kind")] | None = None
    verdict: Verdict | None = None
