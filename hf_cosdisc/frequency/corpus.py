"""The forms that a corpus may take: texts, text files, or a `datasets` dataset."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hf_cosdisc.errors import InputError, excerpt
from hf_cosdisc.files import existing_file, lines

TEXT_COLUMNS = ("text", "sentence", "content")


def text_files(corpus: Any) -> list[Path] | None:
    """The corpus's files, if it is one or more `Path`s, or a string that is plainly a path."""
    if isinstance(corpus, str):
        looks_like_text = re.search(r"\s", corpus) and not re.search(r"\.\w{2,7}$", corpus)
        return None if looks_like_text and not os.path.exists(corpus) else [existing_file(corpus)]  # noqa: PTH110
    paths = [corpus] if isinstance(corpus, os.PathLike) else corpus
    if isinstance(paths, list | tuple) and paths and isinstance(paths[0], os.PathLike):
        return [existing_file(path) for path in paths]
    return None


def rereadable(corpus: Any) -> Any:
    """The corpus, as a list if it is an iterator that one reading would use up."""
    return list(corpus) if isinstance(corpus, Iterator) else corpus


def is_dataset(corpus: Any) -> bool:
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(corpus, datasets.Dataset | datasets.IterableDataset)


def texts(corpus: Any, column: str | None = None) -> Iterator[str]:
    """Each text of a corpus, streamed. A file has one on each line. Blank ones are left out."""
    items: Iterable[Any] = [corpus] if isinstance(corpus, str) else corpus
    if paths := text_files(corpus):
        items = (line.strip() for path in paths for line in lines(path))
    elif is_dataset(corpus):
        batches = corpus.with_format(None).iter(batch_size=1000)
        items = (text for batch in batches for text in batch[_text_column(batch, column)] if text)
    elif isinstance(corpus, Mapping) or hasattr(corpus, "columns"):
        raise InputError("The corpus has several splits or columns. Pick the one with the texts.")
    for number, item in enumerate(items):
        if isinstance(item, Mapping):
            item = item[_text_column(item, column)]
        if not isinstance(item, str):
            raise InputError(f"Row {number} of the corpus: expected text, got {excerpt(item)}.")
        if item.strip():
            yield item


def _text_column(row: Mapping[str, Any], column: str | None) -> str:
    wanted = [column] if column else TEXT_COLUMNS
    found = [name for key in wanted for name in row if name.strip().lower() == key.lower()]
    if not found and (column or len(row) != 1):
        raise InputError(
            f"The corpus has no column {wanted[0]!r}. Name the column to read: {', '.join(row)}."
        )
    return found[0] if found else next(iter(row))
