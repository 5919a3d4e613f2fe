"""Options that several commands share."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from hf_cosdisc.errors import InputError

if TYPE_CHECKING:
    from hf_cosdisc.data.columns import Named

BERT = "google-bert/bert-base-uncased"

Fitted = Annotated[
    str, Option("--model", "-m", help="A model with a shipped fit, or a fit's folder or Hub id.")
]
Level = Annotated[
    Literal["word", "sentence", "tokens"] | None,
    Option(help="What is compared.", show_default=False),
]
Method = Annotated[
    Literal["calibrated", "unlabelled", "paper", "plain"] | None,
    Option(help="How the fit is made.", show_default=False),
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
Dtype = Annotated[
    Literal["float32", "bfloat16", "float16"] | None, Option(help="By default, float32.")
]
BaseModel = Annotated[str | None, Option(help="Another copy of the fit's model, to run it on.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Run the base model's own code.")]
Weights = Annotated[bool, Option("--include-weights", help="Bundle the base model's weights.")]
Seed = Annotated[int, Option(min=0, help="Seeds every random choice.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def named(columns: list[str] | None) -> "Named":
    """What --columns says."""
    from hf_cosdisc.data.columns import named_columns

    parts = [part for own in columns or () for part in re.split(r",\s*(?=\w+=)", own)]
    if odd := [part for part in parts if "=" not in part]:
        raise InputError(f"--columns takes ROLE=COLUMN, such as label=gold, not {odd[0]!r}.")
    return named_columns(dict(part.split("=", 1) for part in parts))
