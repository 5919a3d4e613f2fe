"""A fit's card."""

import re
from functools import cache
from importlib.resources import files

import jinja2

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.metadata import card_metadata
from hf_cosdisc.artifact.summary import (
    language_table,
    parameter_rows,
    record_notes,
    result_table,
    step_note,
    step_table,
)


def render_card(
    fit: Fit, name: str | None = None, licence: str | None = None, attached: bool = False
) -> str:
    """Markdown with the Hub's metadata. `name` is what `from_pretrained` takes.

    `attached` is for the card of a whole sentence-transformers model.
    """
    lexicon, record = fit.lexicon, fit.record
    tables = [lexicon.table(code) for code in sorted({lexicon.language, *lexicon.tables})]
    title = f"{fit.name} fit for {fit.hub_model or 'a local model'}"
    return _template().render(
        fit=fit,
        title=title,
        attached=attached,
        name=name or "path/to/this/fit",
        metadata=card_metadata(fit, title, licence),
        parameters=[["parameter", "value"], *parameter_rows(fit)],
        languages=language_table(fit),
        steps=step_table(record),
        step_note=step_note(fit),
        results=result_table(record.results),
        tables=tables,
        notes=record_notes(record),
    )


def _escaped(value: object) -> str:
    """Text that Markdown shows as it is."""
    text = re.sub(r"\s+", " ", str(value)).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*_|\[\]])", r"\\\1", text)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["text"] = _escaped
    return environment.from_string(files(__package__).joinpath("card.md.jinja").read_text("utf-8"))
