"""Options that several commands share."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hf_cosdisc.errors import InputError

if TYPE_CHECKING:
    from hf_cosdisc.data.columns import Named

BERT = "google-bert/bert-base-uncased"

Fitted = Annotated[
    str, Option("--model", "-m", help="A model with a shipped fit, or a fit's folder or Hub id.")
]
Level = Annotated[str | None, Option(help="word, sentence or tokens.", show_default=False)]
Method = Annotated[
    str | None, Option(help="calibrated, unlabelled, paper or plain.", show_default=False)
]
Language = Annotated[
    str | None, Option(help="The texts' language, such as fr; for pairs, also en,fr.")
]
Frequencies = Annotated[
    str | None, Option(help="A table from `cosdisc count`, or a file of words and counts.")
]
Corpus = Annotated[
    list[str] | None,
    Option(help="Plain texts: a file, a folder or a Hub data set. May be repeated."),
]
Column = Annotated[str | None, Option(help="The corpus's text column, if it is a table.")]
Columns = Annotated[
    list[str] | None,
    Option(help="Which columns to read, as in sentence1=premise,label=gold. May be repeated."),
]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. By default, the best there is.")]
Dtype = Annotated[str | None, Option(help="float32 (default), bfloat16 or float16.")]
BaseModel = Annotated[str | None, Option(help="Another copy of the fit's model, to run it on.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Run the base model's own code.")]
Weights = Annotated[bool, Option("--include-weights", help="Bundle the base model's weights.")]
Seed = Annotated[int, Option(min=0, help="Seeds every random choice.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

_FOR_LOADING = (
    *("level", "method", "language", "frequencies", "revision", "base_model"),
    *("device", "dtype", "token", "trust_remote_code"),
)


def named(columns: list[str] | None) -> "Named":
    """What --columns says."""
    from hf_cosdisc.data.columns import named_columns

    parts = [part for own in columns or () for part in re.split(r",\s*(?=\w+=)", own)]
    if odd := [part for part in parts if "=" not in part]:
        raise InputError(f"--columns takes ROLE=COLUMN, such as label=gold, not {odd[0]!r}.")
    return named_columns(dict(part.split("=", 1) for part in parts))


def for_loading(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that say how to load its model."""
    return {name: arguments[name] for name in _FOR_LOADING if arguments.get(name)}


def load(arguments: Mapping[str, Any]) -> Any:
    """The CosDisc that a command's arguments name."""
    from hf_cosdisc.model import CosDisc

    return CosDisc.from_pretrained(arguments["model"], **for_loading(arguments))
