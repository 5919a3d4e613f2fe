"""Which model a fit is for, and the record of how it was made."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from hf_cosdisc.encoding.fingerprint import Fingerprint
from hf_cosdisc.formula.parameters import Frozen

# In order of preference, where a folder has several.
Method = Literal["calibrated", "tuned", "semcor", "unlabelled", "paper", "reranking", "plain"]
METHODS: tuple[Method, ...] = get_args(Method)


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
    measures: dict[str, float] = Field(default_factory=dict)


class Result(Frozen):
    """The measures of the fit, or of a baseline, on one data set."""

    data: str
    rows: int
    system: str
    measures: dict[str, float]
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)


class Omission(Frozen):
    """How much of a data set was left out for one reason. Which rows or files stays private."""

    data: str
    reason: str
    count: int


class Record(Frozen):
    data: tuple[TrainingSet, ...] = ()
    seed: int | None = None
    steps: tuple[Step, ...] = ()
    results: tuple[Result, ...] = ()
    notes: tuple[str, ...] = ()
    left_out: tuple[Omission, ...] = ()
