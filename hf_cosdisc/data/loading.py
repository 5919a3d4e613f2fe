"""`load_pairs`: any supported file, folder or Hub id as a `datasets.Dataset`."""

import logging
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa

from hf_cosdisc.data.columns import Pair, format_ranges, has_target, parse_pair
from hf_cosdisc.data.judgements import judged_pairs, judgement_files
from hf_cosdisc.data.labels import settle_labels
from hf_cosdisc.data.pair_file import PairFile, open_pairs
from hf_cosdisc.encoding.offsets import is_misplaced
from hf_cosdisc.errors import InputError, LeftOut, first_line
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.io.columns import Columns
from hf_cosdisc.io.files import ending
from hf_cosdisc.io.hub import hub_errors, is_hub_id, split_configuration
from hf_cosdisc.io.tables import Row, Table, parse_rows

logger = logging.getLogger(__name__)

WIC = "aps/super_glue"
_SPLITS = (("train", "training"), ("validation", "valid", "val", "dev"))
_PAIR_FILES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".data", ".parquet")


def load_pairs(
    source: str | Path,
    split: str | None = None,
    *,
    columns: Columns | None = None,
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
    `language` is one code, or one for each side. Rows that had to be left out are counted in
    the result's `info.description`.

    Example:
        >>> load_pairs("sick.tsv", columns={"label": "relatedness_score"})
    """
    pair_file = find_pairs(source, split, language, name, columns, revision=revision, token=token)
    for note in pair_file.left_out.notes():
        logger.warning(note)
    return _as_dataset(pair_file, language)


def find_pairs(
    source: str | Path,
    split: str | None = None,
    language: Languages = None,
    name: str | None = None,
    columns: Columns | None = None,
    **hub_options: Any,
) -> PairFile:
    """The rows of a file, or of one split of a folder or a Hub data set, not yet checked."""
    hub_id, configuration = split_configuration(str(source))
    if isinstance(source, str) and is_hub_id(hub_id) and not Path(source).exists():
        hub_id = WIC if hub_id == "super_glue" else hub_id
        name = name or configuration or ("wic" if hub_id == WIC else None)
        splits = from_hub(hub_id, name=name, **hub_options)
        split = _split_name(split, splits, hub_id)
        licence = "CC BY-NC 4.0" if (hub_id, name) == (WIC, "wic") else ""
        title = f"{hub_id}:{name} {split}" if name else f"{hub_id} {split}"
        return PairFile(Table.in_memory(splits[split]), title, licence, columns)
    path = Path(source)
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        saved, title = datasets.load_from_disk(str(path)), path.name
        if isinstance(saved, dict):
            split = _split_name(split, saved, path)
            saved, title = saved[split], f"{title} {split}"
        return PairFile(Table.in_memory(saved), title, named=columns)
    if files := judgement_files(path):
        code, left_out = side_languages(language)[0] or "en", LeftOut()
        rows = [row for file in files for row in judged_pairs(file, code, columns, left_out)]
        return PairFile(Table.of_rows(rows.__iter__), path.name, left_out=left_out)
    return open_pairs(_split_file(path, split, language) if path.is_dir() else path, columns)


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


def _synonyms(split: str | None) -> tuple[str, ...]:
    wanted = split or "train"
    return (wanted, *next((names for names in _SPLITS if wanted in names), ()))


def _split_name(split: str | None, available: Iterable[str], source: str | Path) -> str:
    names = list(available)
    matches = [name for name in _synonyms(split) if name in names]
    if not matches and (split or len(names) != 1):
        raise InputError(f"{source} has no split {split or 'train'!r}. It has: {', '.join(names)}.")
    return (matches or names)[0]


def _split_file(folder: Path, split: str | None, language: Languages) -> Path:
    """The folder's one file whose name has the split, and if need be the language."""
    name_parts = {
        path: set(re.split(r"[\W_]+", path.name.lower()))
        for path in sorted([*folder.glob("*"), *folder.glob("[!.]*/*")])
        if ending(path) in _PAIR_FILES and not path.name.startswith(".")
    }
    files = [path for path in name_parts if not name_parts[path] & {"gold", "readme", "license"}]
    matches = [path for path in files if name_parts[path] & set(_synonyms(split))]
    if len(matches) > 1 and language:
        tags = set(language.split(",") if isinstance(language, str) else language)
        matches = [path for path in matches if name_parts[path] >= tags] or matches
    if not matches and not split and len(files) == 1:
        return files[0]
    if len(matches) != 1:
        listed = ", ".join(path.name for path in (matches or files)[:10]) or "no pair files"
        raise InputError(
            f"{folder} has {len(matches)} files for the split {split or 'train'!r}. "
            f"Give the file itself. It has: {listed}."
        )
    return matches[0]


def parse_pairs(
    source: PairFile, rows: list[Row], targets: bool, language: Languages, default_language: str
) -> list[Pair]:
    """The rows as pairs. All bad rows are raised together."""
    return parse_rows(
        lambda record: parse_pair(source.cells(record), targets, language, default_language), rows
    )


def _as_dataset(source: PairFile, language: Languages) -> datasets.Dataset:
    rows = list(source.rows())
    targets = any(_names_a_word(source, row) for row in rows)
    pairs = parse_pairs(source, rows, targets, language, "en")
    records = [_record(source, r, pair, language) for r, pair in zip(rows, pairs, strict=True)]
    names = dict.fromkeys(key for record in records for key in record) or ["sentence1", "sentence2"]
    columns = {key: _column([record.get(key) for record in records]) for key in names}
    if "label" in columns:
        labels, graded = settle_labels([pair.label for pair in pairs], [r.where for r in rows])
        values = [None if math.isnan(v) else v if graded else int(v) for v in labels.tolist()]
        columns["label"] = pa.array(values, pa.float64() if graded else pa.int64())
    notes = " ".join(source.left_out.notes())
    info = datasets.DatasetInfo(notes, dataset_name=source.name, license=source.licence)
    return datasets.Dataset(pa.table(columns), info=info)


def _names_a_word(source: PairFile, row: Row) -> bool:
    try:
        return has_target(source.cells(row.record()))
    except InputError:
        return False


def _record(source: PairFile, row: Row, pair: Pair, language: Languages) -> dict[str, Any]:
    """A row that means the same when it is read again, with no columns named."""
    cells, assigned = source.cells(row.cells), source.roles.of_row(row.cells)
    record: dict[str, Any] = {"word": pair.lemma} if pair.first.spans else {}
    for side, use in ("1", pair.first), ("2", pair.second):
        record[f"sentence{side}"] = use.text
        if use.spans:
            record[f"start{side}"], record[f"end{side}"] = use.spans[0][0], use.spans[-1][1]
        if use.spans and f"word{side}" in cells:
            record[f"word{side}"] = cells[f"word{side}"]
        elif use.spans and is_misplaced(use, pair.lemma):
            record[f"word{side}"] = use.target
        if len(use.spans) > 1:
            record[f"ranges{side}"] = format_ranges(use.spans)
        if language or "language" in cells or f"language{side}" in cells:
            record[f"language{side}"] = use.language
    if "label" in assigned:
        record["label"] = None
    used = {names[0] for role, names in assigned.items() if role not in ("word1", "word2")}
    for name, cell in row.cells.items():
        if name not in used:
            record.setdefault(f"input_{name}" if name in source.displaced else name, cell)
    return record


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, None if values else pa.string())
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(value) for value in values])
