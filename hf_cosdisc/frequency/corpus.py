"""The forms that a corpus may take: texts, files of text or tables, or a `datasets` dataset."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_cosdisc.errors import InputError, excerpt
from hf_cosdisc.io import rows
from hf_cosdisc.io.delimited import column_key
from hf_cosdisc.io.files import check_is_text, ending, existing_file, is_compressed, lines

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

# Texts or rows with a text, one or more files or folders, or a `datasets` dataset.
Corpus: TypeAlias = (
    "str | Path | Iterable[str | Path | Mapping[str, object]] | Dataset | IterableDataset"
)

logger = logging.getLogger(__name__)

TEXT_COLUMNS = ("text", "sentence", "content")


@dataclass(frozen=True)
class CorpusFiles:
    """Files with a text on each line, or tables with one in `column`."""

    paths: list[Path]
    column: str | None = None

    @classmethod
    def of(cls, corpus: Any, column: str | None = None) -> "CorpusFiles | None":
        """The files, if the corpus is one or more `Path`s, or a string that is plainly a path."""
        if isinstance(corpus, cls):
            return corpus
        named = [corpus] if isinstance(corpus, os.PathLike) or _is_path(corpus) else corpus
        if not (isinstance(named, list | tuple) and named):
            return None
        if named is corpus and not isinstance(named[0], os.PathLike):
            return None
        files = cls([file for name in named for file in _files(Path(name))], column)
        if column and not any(map(_is_table, files.paths)):
            raise InputError(f"The corpus is plain text, and has no column {column!r}.")
        return files

    @property
    def are_plain(self) -> bool:
        """Whether all are text as it stands, which can be read from any place."""
        return not any(_is_table(path) or is_compressed(path) for path in self.paths)

    def __iter__(self) -> Iterator[str]:
        for path in self.paths:
            if not _is_table(path):
                yield from map(str.strip, lines(path))
                continue
            for row in self._rows(path):
                try:
                    yield _text_of(row.checked(), self.column)
                except InputError as error:
                    raise InputError(f"{row.where}: {error}") from None

    def _rows(self, path: Path) -> Iterator[rows.Row]:
        if ending(path) == ".parquet":
            return rows.parquet(path)
        if ending(path) not in (".csv", ".tsv"):
            return rows.json_rows(path)
        names = [self.column] if self.column else TEXT_COLUMNS
        keys = set(map(column_key, names))
        table = rows.find_header(path, lambda header: not keys.isdisjoint(map(column_key, header)))
        if table is None or rows.has_row_above(table):
            raise InputError(
                f"{path} has no column {names[0]!r} at its top. "
                "Name the column to read, or delete what is above the header."
            )
        return rows.with_header(table)


def rereadable(corpus: Any) -> Any:
    """The corpus, as a list if it is an iterator that one reading would use up."""
    return list(corpus) if isinstance(corpus, Iterator) else corpus


def is_dataset(corpus: Any) -> bool:
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(corpus, datasets.Dataset | datasets.IterableDataset)


def texts(corpus: Any, column: str | None = None) -> Iterator[str]:
    """Each text of a corpus, streamed. Blank ones are left out."""
    items: Iterable[Any] = [corpus] if isinstance(corpus, str) else corpus
    if files := CorpusFiles.of(corpus, column):
        items = files
    elif is_dataset(corpus):
        batches = corpus.with_format(None).iter(batch_size=1000)
        items = (
            text for batch in batches for text in batch[_text_column(tuple(batch), column)] if text
        )
    elif isinstance(corpus, Mapping) or hasattr(corpus, "columns"):
        raise InputError("The corpus has several splits or columns. Pick the one with the texts.")
    for number, item in enumerate(items):
        try:
            text = _text_of(item, column)
        except InputError as error:
            raise InputError(f"Row {number} of the corpus: {error}") from None
        if number == 0 and items is corpus and _names_a_file(text):
            raise InputError(
                f"The corpus is a list of strings, which are texts, and {excerpt(text)} is the "
                "name of a file. To read files, give Paths: [Path(name) for name in names]."
            )
        if text.strip():
            yield text


def _text_of(item: Any, column: str | None) -> str:
    """A text, or a row's text. An empty cell is blank."""
    if isinstance(item, Mapping):
        item = item[_text_column(tuple(item), column)] or ""
    if not isinstance(item, str):
        raise InputError(f"expected text, got {excerpt(item)}.")
    return item


@lru_cache(maxsize=64)
def _text_column(names: tuple[str, ...], column: str | None) -> str:
    wanted = [column] if column else TEXT_COLUMNS
    found = [name for key in wanted for name in names if column_key(name) == column_key(key)]
    if not found and (column or len(names) != 1):
        raise InputError(
            f"there is no column {wanted[0]!r}. Name the column to read: {', '.join(names)}."
        )
    return found[0] if found else names[0]


def _is_path(corpus: Any) -> bool:
    if not (isinstance(corpus, str) and corpus):
        return False
    looks_like_text = re.search(r"\s", corpus) and not re.search(r"\.\w{2,7}$", corpus)
    return not looks_like_text or os.path.exists(corpus)  # noqa: PTH110 (a text may be too long)


def _names_a_file(text: str) -> bool:
    return re.search(r"[./\\]\w", text) is not None and os.path.exists(text)  # noqa: PTH110


def _is_table(path: Path) -> bool:
    return ending(path) in rows.TABLE_ENDINGS or rows.is_json(path)


def _files(path: Path) -> list[Path]:
    """A file, or a folder's .txt files, or else its tables, or else its Markdown."""
    if not path.is_dir():
        return [check_is_text(existing_file(path))]
    inside = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file())
    visible = [file for file in inside if not any(part.startswith(".") for part in file.parts)]
    for endings in (".txt",), rows.TABLE_ENDINGS, (".md",):
        if chosen := [path / file for file in visible if ending(file) in endings]:
            if skipped := [str(file) for file in visible if ending(file) not in endings]:
                message = "%s: skipped %s. To read such files too, name them one by one."
                logger.warning(message, path, ", ".join(skipped))
            return chosen
    raise FileNotFoundError(f"There are no .txt, .md or table files in {path}.")
