"""`load_pairs`: any supported file, folder or Hub id as a `datasets.Dataset`."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa

from hf_cosdisc.data.columns import Named, Pair, has_target, named_columns, parse_pair, roles
from hf_cosdisc.data.judgements import judged_pairs, judgement_files
from hf_cosdisc.data.labels import settle_labels
from hf_cosdisc.data.pair_file import PairFile, open_pairs
from hf_cosdisc.encoding.offsets import is_misplaced
from hf_cosdisc.errors import InputError, check_rows, first_line
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.io.files import ending
from hf_cosdisc.io.hub import hub_errors, is_hub_id, split_configuration
from hf_cosdisc.io.rows import Row

WIC = "aps/super_glue"
_SPLITS = (("train", "training"), ("validation", "valid", "val", "dev"))
_PAIR_FILES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".data", ".parquet")


def load_pairs(
    source: str | Path,
    split: str | None = None,
    *,
    columns: Mapping[str, str | None] | None = None,
    language: Languages = None,
    name: str | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
) -> datasets.Dataset:
    """Load and check pairs. All bad rows are raised together.

    The columns are `sentence1` and `sentence2`; `word`, `start1`, `end1`, `start2` and `end2`
    where there are targets; `label` (1, 0 or a rating) where there are labels; `language1` and
    `language2` where they are known; and the source's other columns. `split` picks from a
    folder or a Hub data set, "train" by default, and `name` is the Hub configuration.
    `columns` says which of the source's columns plays a role, as in {"label": "relatedness"}.
    `language` is one code, or one for each side.

    Example:
        >>> load_pairs("sick.tsv", columns={"label": "relatedness_score"})
    """
    found = find_pairs(
        source, split, language, name, named_columns(columns), revision=revision, token=token
    )
    return _dataset(found, language)


def find_pairs(
    source: str | Path,
    split: str | None = None,
    language: Languages = None,
    name: str | None = None,
    named: Named = (),
    **hub: Any,
) -> PairFile:
    """The rows of a file, or of one split of a folder or a Hub data set, not yet checked."""
    hub_id, configuration = split_configuration(str(source))
    if isinstance(source, str) and is_hub_id(hub_id) and not Path(source).exists():
        hub_id = WIC if hub_id == "super_glue" else hub_id
        name = name or configuration or ("wic" if hub_id == WIC else None)
        found = from_hub(hub_id, name=name, **hub)
        split = _split_name(split, found, hub_id)
        licence = "CC BY-NC 4.0" if (hub_id, name) == (WIC, "wic") else ""
        title = f"{hub_id}:{name} {split}" if name else f"{hub_id} {split}"
        return PairFile(partial(dataset_rows, found[split]), licence, title, named)
    path = Path(source)
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        saved, title = datasets.load_from_disk(str(path)), path.name
        if isinstance(saved, dict):
            split = _split_name(split, saved, path)
            saved, title = saved[split], f"{title} {split}"
        return PairFile(partial(dataset_rows, saved), name=title, named=named)
    if files := judgement_files(path):
        code = side_languages(language)[0] or "en"
        rows = [row for file in files for row in judged_pairs(file, code)]
        return PairFile(partial(iter, rows), name=path.name, named=named)
    return open_pairs(_split_file(path, split, language) if path.is_dir() else path, named)


def from_hub(hub_id: str, **options: Any) -> Any:
    try:
        with hub_errors(f"data set {hub_id}"):
            return datasets.load_dataset(hub_id, **options)
    except InputError:
        raise
    except OSError as error:
        raise FileNotFoundError(
            f"{hub_id} is no file or folder here, and the Hub did not supply it as a data set. "
            "Check the name and the connection, or give a file."
        ) from error
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Cannot load the data set {hub_id}: {first_line(error)}") from error


def dataset_rows(items: Any) -> Iterator[Row]:
    items = items.with_format(None) if hasattr(items, "with_format") else items
    return (Row(f"row {number}", item) for number, item in enumerate(items))


def _synonyms(split: str | None) -> tuple[str, ...]:
    wanted = split or "train"
    return (wanted, *next((names for names in _SPLITS if wanted in names), ()))


def _split_name(split: str | None, available: Iterable[str], source: str | Path) -> str:
    names = list(available)
    found = [name for name in _synonyms(split) if name in names]
    if not found and (split or len(names) != 1):
        raise InputError(f"{source} has no split {split or 'train'!r}. It has: {', '.join(names)}.")
    return (found or names)[0]


def _split_file(folder: Path, split: str | None, language: Languages) -> Path:
    parts = {
        path: set(re.split(r"[\W_]+", path.name.lower()))
        for path in sorted([*folder.glob("*"), *folder.glob("*/*")])
        if ending(path) in _PAIR_FILES and not path.name.startswith(".")
    }
    files = [path for path in parts if not parts[path] & {"gold", "readme", "license"}]
    found = [path for path in files if parts[path] & set(_synonyms(split))]
    if len(found) > 1 and language:
        tags = set(language.split(",") if isinstance(language, str) else language)
        found = [path for path in found if parts[path] >= tags] or found
    if not found and not split and len(files) == 1:
        return files[0]
    if len(found) != 1:
        listed = ", ".join(path.name for path in (found or files)[:10]) or "no pair files"
        raise InputError(
            f"{folder} has {len(found)} files for the split {split or 'train'!r}. "
            f"Give the file itself. It has: {listed}."
        )
    return found[0]


def parsed_pairs(
    source: PairFile, rows: list[Row], targets: bool, language: Languages, default_language: str
) -> list[Pair]:
    """The rows as pairs. All bad rows are raised together."""
    return check_rows(
        lambda row: parse_pair(source.cells(row), targets, language, default_language),
        rows,
        lambda position: rows[position].where,
    )


def _dataset(source: PairFile, language: Languages) -> datasets.Dataset:
    rows = list(source.rows())
    targets = any(_names_a_word(source, row) for row in rows)
    pairs = parsed_pairs(source, rows, targets, language, "en")
    records = [_record(source, r, pair, language) for r, pair in zip(rows, pairs, strict=True)]
    names = dict.fromkeys(key for record in records for key in record) or ["sentence1", "sentence2"]
    columns = {key: _column([record.get(key) for record in records]) for key in names}
    if "label" in columns:
        labels, graded = settle_labels([pair.label for pair in pairs], [r.where for r in rows])
        values = [None if math.isnan(v) else v if graded else int(v) for v in labels.tolist()]
        columns["label"] = pa.array(values, pa.float64() if graded else pa.int64())
    info = datasets.DatasetInfo(dataset_name=source.name, license=source.licence)
    return datasets.Dataset(pa.table(columns), info=info)


def _names_a_word(source: PairFile, row: Row) -> bool:
    try:
        return has_target(source.cells(row))
    except InputError:
        return False


def _record(source: PairFile, row: Row, pair: Pair, language: Languages) -> dict[str, Any]:
    """A row that means the same when it is read again, with no columns named."""
    names, given = tuple(row.cells), source.cells(row)
    used = roles(names, source.named)
    record: dict[str, Any] = {"word": pair.lemma} if pair.first.spans else {}
    for n, use in ("1", pair.first), ("2", pair.second):
        record[f"sentence{n}"] = use.text
        if use.spans:
            record[f"start{n}"], record[f"end{n}"] = use.spans[0][0], use.spans[-1][1]
        if use.spans and f"word{n}" in given:
            record[f"word{n}"] = given[f"word{n}"]
        elif use.spans and is_misplaced(use, pair.lemma):
            record[f"word{n}"] = use.target
        if len(use.spans) > 1:
            record[f"ranges{n}"] = ",".join(f"{start}-{end}" for start, end in use.spans)
        if language or "language" in given or f"language{n}" in given:
            record[f"language{n}"] = use.language
    if "label" in used:
        record["label"] = None
    spent = {name for role, name in used.items() if role not in ("word1", "word2")}
    displaced = set(roles(names).values()) - set(used.values())
    others = {f"input_{name}" if name in displaced else name: row.cells[name] for name in names}
    return record | {k: cell for k, cell in others.items() if k not in spent and k not in record}


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, None if values else pa.string())
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(value) for value in values])
