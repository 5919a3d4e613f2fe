"""Pairs from any file, folder or Hub id: as a `datasets.Dataset`, or ready for fitting."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import datasets
import numpy as np
import pyarrow as pa

from hf_cosdisc.data.pair_columns import Pair, format_ranges, has_target, parse_pair, settle_labels
from hf_cosdisc.data.pair_files import PairFile, open_pairs
from hf_cosdisc.data.uses import judged_pairs, judgement_files
from hf_cosdisc.errors import InputError, LeftOut, RowErrors, first_line
from hf_cosdisc.formula.parameters import language_key
from hf_cosdisc.formula.statistics import spearman
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.inputs.targets import Use, is_misplaced
from hf_cosdisc.io.columns import Columns, column_listing, how_to_name
from hf_cosdisc.io.files import ending
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.hub import hub_errors, is_hub_id, split_configuration
from hf_cosdisc.io.tables import TABLE_ENDINGS, Row, Table, parse_rows
from hf_cosdisc.io.terminal import no_bars_in_logs

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)

WIC, _WIC_LICENCE = "aps/super_glue", "CC BY-NC 4.0"
_SPLITS = (("train", "training"), ("validation", "valid", "val", "dev"))
_PAIR_FILES = (*TABLE_ENDINGS, ".txt", ".data")
# What `load_pairs` takes or gives, or rows with its columns, as in a list or a DataFrame.
Pairs: TypeAlias = "str | Path | Dataset | Iterable[Mapping[str, object]] | PairFile"

# In standard errors of a correlation. Labels that are pure noise pass it once in a hundred sets.
_BEYOND_CHANCE = 2.3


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
    """Load and check pairs. One error lists all the bad rows.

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
        licence = _WIC_LICENCE if (hub_id, name) == (WIC, "wic") else ""
        title = f"{hub_id}:{name} {split}" if name else f"{hub_id} {split}"
        return PairFile(Table.in_memory(splits[split]), title, licence, columns)
    path = Path(source)
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        with no_bars_in_logs("datasets"):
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
        with hub_errors(f"data set {hub_id}"), no_bars_in_logs("datasets"):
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
        column = pa.array(labels, mask=np.isnan(labels))
        columns["label"] = column if graded else column.cast(pa.int64())
    notes = " ".join(source.left_out.notes())
    info = datasets.DatasetInfo(notes, dataset_name=source.name, license=source.licence)
    return datasets.Dataset(pa.table(columns), info=info)


def _names_a_word(source: PairFile, row: Row) -> bool:
    try:
        return has_target(source.cells(row.record()))
    except InputError:
        return False


def _record(source: PairFile, row: Row, pair: Pair, language: Languages) -> dict[str, Any]:
    """A pair under the standard column names, with the source's other columns after them."""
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


@dataclass(frozen=True)
class LabelledPairs:
    """Clean pairs with labels, ready for fitting or auditing.

    `labels` are 0 or 1, or ratings if `graded`. Pairs of one group (a word, or a first text) share
    a fold in cross-validation. `places` says where each pair is in its file.
    """

    first: list[Use]
    second: list[Use]
    labels: np.ndarray
    graded: bool
    groups: list[str]
    name: str
    licence: str
    places: list[str]
    left_out: LeftOut = field(default_factory=LeftOut)

    @classmethod
    def joined(cls, sets: Sequence["LabelledPairs"]) -> "LabelledPairs":
        """Several sets as one, with labels from 0 to 1."""
        left_out = LeftOut()
        for pairs in sets:
            left_out.merge(pairs.left_out)
        return cls(
            [use for pairs in sets for use in pairs.first],
            [use for pairs in sets for use in pairs.second],
            np.concatenate([pairs.scaled_labels for pairs in sets]),
            any(pairs.graded for pairs in sets),
            [group for pairs in sets for group in pairs.groups],
            " + ".join(pairs.name for pairs in sets),
            "; ".join(dict.fromkeys(pairs.licence for pairs in sets if pairs.licence)),
            [place for pairs in sets for place in pairs.places],
            left_out,
        )

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, kept: Sequence[bool]) -> "LabelledPairs":
        return replace(
            self,
            first=list(compress(self.first, kept)),
            second=list(compress(self.second, kept)),
            labels=self.labels[np.array(kept, bool)],
            groups=list(compress(self.groups, kept)),
            places=list(compress(self.places, kept)),
        )

    @property
    def uses(self) -> list[Use]:
        return self.first + self.second

    @cached_property
    def language_keys(self) -> np.ndarray:
        pairs = zip(self.first, self.second, strict=True)
        return np.array([language_key(a.language, b.language) for a, b in pairs])

    @property
    def scaled_labels(self) -> np.ndarray:
        """The labels from 0 to 1."""
        scaled: np.ndarray = (self.labels - self.labels.min()) / np.ptp(self.labels)
        return scaled


def labelled_pairs(
    source: Pairs,
    targets: bool,
    language: Languages = None,
    default_language: str = "en",
    split: str | None = None,
) -> LabelledPairs:
    """Check a Dataset, a list of rows or anything that `load_pairs` takes, with its `split`.

    Raises InputError unless every pair has a label and the labels differ.
    """
    if isinstance(source, str | Path):
        source = find_pairs(source, split, language)
    file = _as_pair_file(source)
    rows = list(file.rows())
    pairs = parse_pairs(file, rows, targets, language, default_language)
    if not pairs:
        raise InputError("There are no pairs to fit or measure.")
    labels, graded = settle_labels([pair.label for pair in pairs], [row.where for row in rows])
    missing = np.flatnonzero(np.isnan(labels))
    if len(missing) == len(pairs):
        raise InputError(
            "The pairs have no labels (all are missing or -1, as in a hidden test split). "
            "They can be scored, but fitting and auditing need a label column, or for WiC and "
            f"MCL-WiC, the gold file beside the data. {column_listing(file.table.columns)} "
            + how_to_name({"label": "NAME"})
        )
    if len(missing):
        raise RowErrors([(rows[n].where, "the label is missing or -1.") for n in missing])
    if np.ptp(labels) == 0:
        raise InputError(
            f"Every label is {labels[0]:g}: there is one class only. "
            "Fitting and auditing need both same and different pairs."
        )
    return LabelledPairs(
        [pair.first.cleaned() for pair in pairs],
        [pair.second.cleaned() for pair in pairs],
        labels,
        graded,
        [(pair.lemma if targets else pair.first.text).casefold() for pair in pairs],
        re.sub(r"[^\w./:+ -]", "_", file.name or "pairs"),
        file.licence,
        [row.where for row in rows],
        file.left_out,
    )


def _as_pair_file(source: Any) -> PairFile:
    """Pairs that are already open or in memory."""
    if isinstance(source, PairFile):
        return source
    if isinstance(source, Mapping):
        raise InputError(f"The pairs have several splits. Pick one: {', '.join(map(str, source))}.")
    if not hasattr(source, "features"):
        return PairFile(Table.in_memory(source))
    info = source.info
    if (info.dataset_name, info.config_name) == ("super_glue", "wic"):  # It states no licence.
        title = f"{WIC}:wic {source.split or ''}".strip()
        return PairFile(Table.in_memory(source), title, _WIC_LICENCE)
    return PairFile(Table.in_memory(source), info.dataset_name or "", info.license or "")


def check_direction(scores: np.ndarray, labels: np.ndarray, name: str) -> None:
    """Raise InputError if higher labels go with lower cosines, beyond what chance would give."""
    correlation = spearman(scores, labels)
    if correlation * np.sqrt(len(labels) - 1) < -_BEYOND_CHANCE:
        raise InputError(
            f"The labels of {name} run against the scores (Spearman {100 * correlation:.0f}). "
            "A higher label must mean more alike: 1 for same and 0 for different. Recode them."
        )
