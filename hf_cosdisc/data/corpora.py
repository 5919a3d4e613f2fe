"""A corpus named on the command line."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hf_cosdisc.data import rows
from hf_cosdisc.delimited import column_key
from hf_cosdisc.errors import InputError
from hf_cosdisc.files import existing_file
from hf_cosdisc.frequency.corpus import TEXT_COLUMNS, texts
from hf_cosdisc.hub import is_hub_id

_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".parquet")


def open_corpus(sources: Sequence[str], column: str | None = None, split: str = "train") -> Any:
    """Text files, folders of them, tables with a text column, or one Hub id (`id:configuration`).

    The result is a corpus as the frequency tables take it, and can be read more than once.
    """
    hub_id, _, name = sources[0].partition(":")
    if len(sources) == 1 and "/" in hub_id and is_hub_id(hub_id):
        from hf_cosdisc.data.loading import from_hub

        return _narrowed(from_hub(hub_id, name=name or None, split=split, streaming=True), column)
    if len(sources) == 1 and Path(sources[0], "state.json").exists():
        from datasets import load_from_disk

        return _narrowed(load_from_disk(sources[0]), column)
    paths = [path for source in sources for path in _files(Path(source))]
    tables = [path.suffix.lower() in _TABLES for path in paths]
    if any(tables) and not all(tables):
        raise InputError("The corpus mixes plain text files with tables. Give one kind.")
    return _Tables(paths, column) if any(tables) else paths


class _Tables:
    def __init__(self, paths: list[Path], column: str | None) -> None:
        self._paths, self._column = paths, column
        self._names = [column] if column else TEXT_COLUMNS

    def __iter__(self) -> Iterator[str]:
        return texts(self._cells(), self._column)

    def _cells(self) -> Iterator[Any]:
        for row in (row for path in self._paths for row in self._rows(path)):
            if row.problem:
                raise InputError(f"{row.where}: {row.problem}")
            yield row.cells

    def _rows(self, path: Path) -> Iterator[rows.Row]:
        readers = {".jsonl": rows.json_lines, ".json": rows.json_array, ".parquet": rows.parquet}
        if path.suffix.lower() in readers:
            return readers[path.suffix.lower()](path)
        keys = set(map(column_key, self._names))
        table = rows.find_header(path, lambda names: not keys.isdisjoint(map(column_key, names)))
        if table is None:
            raise InputError(f"{path} has no column {self._names[0]!r}. Name one with --column.")
        return rows.with_header(table)


def _narrowed(dataset: Any, column: str | None) -> Any:
    if column and column not in (dataset.column_names or [column]):
        names = ", ".join(dataset.column_names)
        raise InputError(f"The corpus has no column {column!r}. It has: {names}.")
    return dataset.select_columns([column]) if column else dataset


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [existing_file(path)]
    if found := sorted(file for file in path.rglob("*.txt") if not file.name.startswith(".")):
        return found
    raise FileNotFoundError(f"There are no .txt files in {path}.")
