"""A labelled set of pairs, ready for fitting or measuring."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hf_cosdisc.data.labels import settle_labels
from hf_cosdisc.data.loading import find_pairs, parse_pairs
from hf_cosdisc.data.pair_file import PairFile
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError, LeftOut, RowErrors
from hf_cosdisc.formula.parameters import language_key
from hf_cosdisc.formula.statistics import spearman
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.io.columns import column_listing, how_to_name
from hf_cosdisc.io.tables import Table
from hf_cosdisc.runtime.forks import cached_property

if TYPE_CHECKING:
    from datasets import Dataset

# What `load_pairs` takes or gives, or rows with its columns, as in a list or a DataFrame.
Pairs: TypeAlias = "str | Path | Dataset | Iterable[Mapping[str, object]] | PairFile"

# Standard errors. Labels that are pure noise pass it about once in a hundred sets.
_BEYOND_CHANCE = 2.3


@dataclass(frozen=True)
class LabelledPairs:
    """`labels` are 0 or 1, or ratings if `graded`. Pairs of one `group` share a fold."""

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
            np.concatenate([pairs.shares for pairs in sets]),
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
    def shares(self) -> np.ndarray:
        """The labels from 0 to 1."""
        shares: np.ndarray = (self.labels - self.labels.min()) / np.ptp(self.labels)
        return shares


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
    file = find_pairs(source, split, language) if isinstance(source, str | Path) else _held(source)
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


def _held(source: Any) -> PairFile:
    """Pairs that are already open or in memory."""
    if isinstance(source, PairFile):
        return source
    if isinstance(source, Mapping):
        raise InputError(f"The pairs have several splits. Pick one: {', '.join(map(str, source))}.")
    if not hasattr(source, "features"):
        return PairFile(Table.in_memory(source))
    info = source.info
    return PairFile(Table.in_memory(source), info.dataset_name or "", info.license or "")


def check_direction(scores: np.ndarray, labels: np.ndarray, name: str) -> None:
    """Raise InputError if higher labels go with lower cosines, beyond what chance would give."""
    correlation = spearman(scores, labels)
    if correlation * np.sqrt(len(labels) - 1) < -_BEYOND_CHANCE:
        raise InputError(
            f"The labels of {name} run against the scores (Spearman {100 * correlation:.0f}). "
            "A higher label must mean more alike: 1 for same and 0 for different. Recode them."
        )
