"""The options that several commands share, and the parsing of `--columns`."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from hf_cosdisc.errors import InputError

if TYPE_CHECKING:
    from hf_cosdisc.data.pair_files import PairFile
    from hf_cosdisc.model import CosDisc

Command = Callable[..., None]

Language = Annotated[
    str | None, Option(help="The texts' language, such as fr; for pairs, also en,fr.")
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
IncludeWeights = Annotated[
    bool, Option("--include-weights", help="Bundle the base model's weights.")
]
Seed = Annotated[int, Option(min=0, help="Seeds every random choice.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class ModelOptions:
    """The options that choose and load a model, named as in `CosDisc.from_pretrained`."""

    model: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            help="Any model, or a fit: a folder or a Hub id. By default, one that suits the level "
            "and the language.",
        ),
    ] = None
    level: Annotated[
        Literal["word", "sentence", "tokens"] | None,
        Option(help="What is compared.", show_default=False),
    ] = None
    method: Annotated[
        Literal["calibrated", "tuned", "semcor", "unlabelled", "paper", "reranking", "plain"]
        | None,
        Option(help="How the fit is made.", show_default=False),
    ] = None
    language: Language = None
    frequencies: Annotated[
        str | None, Option(help="A table from `cosdisc count`, a file of counts, or a Hub id.")
    ] = None
    prompt: Annotated[str | None, Option(help="What goes before each text.")] = None
    prompt_name: Annotated[
        str | None, Option(help="One of the model's own prompts, such as query.")
    ] = None
    allow_mismatch: Annotated[
        bool,
        Option("--allow-mismatch", help="Go on where the model, fit and language do not suit."),
    ] = False
    revision: Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")] = None
    base_model: Annotated[
        str | None, Option(help="Another copy of the fit's model, to run it on.")
    ] = None
    device: Annotated[
        str | None, Option(help="Such as cpu or cuda:1. By default, the best there is.")
    ] = None
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16", "int8", "auto"] | None,
        Option(help="By default, float32. auto is the quickest float, and int8 is for CPUs."),
    ] = None
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run the base model's own code.")
    ] = False

    def keywords(self, *names: str) -> dict[str, Any]:
        """The options that the user set, as keyword arguments: `names`, or else all but `model`."""
        return {
            name: value
            for name, value in vars(self).items()
            if value not in (None, False) and (name in names if names else name != "model")
        }

    def load(self, **changes: Any) -> "CosDisc":
        """The model that these options describe. `changes` go to `from_pretrained` as well."""
        from hf_cosdisc.model import CosDisc

        keywords = self.keywords() | changes
        return CosDisc.from_pretrained(keywords.pop("model", self.model), **keywords)

    def for_files(self, *files: "PairFile") -> "ModelOptions":
        """With the default model and method for `--language`, or else for the files' languages."""
        from hf_cosdisc.fits.catalog import shipped_by_name
        from hf_cosdisc.fits.format import fits_in
        from hf_cosdisc.fits.languages import default_method, default_model

        if self.language or (self.model and (self.method or Path(self.model).is_dir())):
            return self
        languages = {language for file in files for language in file.stated_languages()}
        model = self.model or default_model(self.level, languages, self.method)
        shipped = fits_in(root) if (root := shipped_by_name(model)) else {}
        method = self.method or default_method(shipped, self.level, languages)
        return replace(self, model=model, method=method)


def model_options(*, only: str = "", without: str = "") -> Callable[[Command], Command]:
    """Give a command the fields of `ModelOptions` as options, which it receives as `options`.

    Typer reads a command's options from its signature, so the fields take the place of the
    parameter `options` there. `only` and `without` list fields, with spaces between them.
    """
    fields = inspect.signature(ModelOptions).parameters
    names = [name for name in only.split() or fields if name not in without.split()]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            options = ModelOptions(**{name: arguments.pop(name) for name in names})
            command(options=options, **arguments)

        parameters = dict(inspect.signature(command).parameters)
        del parameters["options"]
        parameters |= {name: fields[name] for name in names}
        run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        run.__annotations__ = {name: value.annotation for name, value in parameters.items()}
        return run

    return decorate


def column_roles(columns: list[str] | None, text_column: str | None = None) -> dict[str, list[str]]:
    """The columns that `--columns` names for each role, and that `--column` names for the text."""
    roles: dict[str, list[str]] = {"text": [text_column]} if text_column else {}
    for option in columns or ():
        # A column's name may have a comma in it, so only one before "role=" separates.
        for part in re.split(r",\s*(?=[\w-]+=)", option):
            role, equals, name = part.partition("=")
            if not equals:
                raise InputError(f"--columns takes ROLE=COLUMN, such as label=gold, not {part!r}.")
            roles.setdefault(role.strip(), []).append(name)
    return roles
