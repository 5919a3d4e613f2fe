"""A corpus named on the command line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_cosdisc.data.uses import UsesFiles
from hf_cosdisc.errors import InputError
from hf_cosdisc.frequency.corpus import CorpusFiles, text_column
from hf_cosdisc.io.columns import Columns
from hf_cosdisc.io.hub import is_hub_id, split_configuration


def open_corpus(
    sources: Sequence[str], columns: Columns | None = None, split: str = "train"
) -> Any:
    """Text files, folders of them, tables with a text column, or one Hub id (`id:configuration`).

    The result is a corpus as the frequency tables take it, and can be read more than once.
    """
    column = text_column(columns)
    hub_id, name = split_configuration(sources[0])
    if len(sources) == 1 and "/" in hub_id and is_hub_id(hub_id):
        from hf_cosdisc.data.loading import from_hub

        return _narrowed(from_hub(hub_id, name=name or None, split=split, streaming=True), column)
    if len(sources) == 1 and Path(sources[0], "state.json").exists():
        from datasets import load_from_disk

        return _narrowed(load_from_disk(sources[0]), column)
    return CorpusFiles.of(list(map(Path, sources)), column)


def _narrowed(dataset: Any, column: str | None) -> Any:
    if column and column not in (dataset.column_names or [column]):
        names = ", ".join(dataset.column_names)
        raise InputError(f"The corpus has no column {column!r}. It has: {names}.")
    return dataset.select_columns([column]) if column else dataset


def open_periods(sources: Sequence[str], columns: Columns | None) -> tuple[Any, Any]:
    """Two periods, or else files of uses that name their own, and None."""
    uses = UsesFiles.of(list(map(Path, sources)), columns)
    first = UsesFiles.of(sources[0], columns)
    if len(sources) == 2 and not (first and first.has_periods):
        return open_period(sources[0], columns), open_period(sources[1], columns)
    return uses or list(map(Path, sources)), None


def open_period(source: str, columns: Columns | None) -> Any:
    """Files of uses, or else a corpus."""
    return UsesFiles.of(source, columns) or open_corpus([source], columns)
