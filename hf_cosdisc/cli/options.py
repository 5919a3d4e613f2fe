"""Options that several commands share."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from hf_cosdisc.errors import InputError
from hf_cosdisc.frequency.words import side_languages

if TYPE_CHECKING:
    from hf_cosdisc.data.pair_files import PairFile

Model = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        help="Any model, or a fit: a folder or a Hub id. By default, one that suits the level "
        "and the language.",
    ),
]
Prompt = Annotated[str | None, Option(help="What goes before each text.")]
PromptName = Annotated[str | None, Option(help="One of the model's own prompts, such as query.")]
Insist = Annotated[
    bool, Option("--allow-mismatch", help="Go on where the model, fit and language do not suit.")
]
Level = Annotated[
    Literal["word", "sentence", "tokens"] | None,
    Option(help="What is compared.", show_default=False),
]
Method = Annotated[
    Literal["calibrated", "tuned", "semcor", "unlabelled", "paper", "reranking", "plain"] | None,
    Option(help="How the fit is made.", show_default=False),
]
Language = Annotated[
    str | None, Option(help="The texts' language, such as fr; for pairs, also en,fr.")
]
Frequencies = Annotated[
    str | None, Option(help="A table from `cosdisc count`, a file of counts, or a Hub id.")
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


def model_for(
    model: str | None,
    level: str | None,
    method: str | None,
    language: str | None,
    *pairs: "PairFile",
) -> str:
    """The model named, or else the default for the language given or that the rows state."""
    from hf_cosdisc.fits.languages import default_model

    if model is not None:
        return model
    stated = (code for own in pairs for code in own.stated_languages())
    return default_model(level, side_languages(language) if language else stated, method)


def roles(columns: list[str] | None, text_column: str | None = None) -> dict[str, list[str]]:
    """The columns that --columns gives for each role, and --column for the text."""
    named: dict[str, list[str]] = {"text": [text_column]} if text_column else {}
    for option in columns or ():
        for part in re.split(r",\s*(?=[\w-]+=)", option):
            role, equals, name = part.partition("=")
            if not equals:
                raise InputError(f"--columns takes ROLE=COLUMN, such as label=gold, not {part!r}.")
            named.setdefault(role.strip(), []).append(name)
    return named


def corpus_and_roles(
    corpus: list[str] | None, columns: list[str] | None, text_column: str | None
) -> tuple[Any, dict[str, list[str]]]:
    """The corpus, which takes the role text, and the other roles, which are for labelled data."""
    from hf_cosdisc.data.corpora import open_corpus

    named = roles(columns, text_column)
    if not corpus:
        return None, named
    text = named.pop("text", None)
    return open_corpus(corpus, {"text": text} if text else None), named
