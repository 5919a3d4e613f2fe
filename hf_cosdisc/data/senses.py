"""Sense-tagged text: SemCor as it is published, or a table with a row for each tagged word."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from hf_cosdisc.data import semcor
from hf_cosdisc.data.loading import dataset_rows
from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.data.uses import has_one_text, lemma_of, parse_use_row
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError, check_rows
from hf_cosdisc.io.delimited import column_key
from hf_cosdisc.io.rows import Row, table_rows

MAX_TAGS = 2_000_000
# A word gives this many pairs, or more where that is needed to reach this many in all.
_PAIRS_A_WORD, _ENOUGH_PAIRS = 4, 5000


@dataclass(frozen=True)
class TaggedUses:
    """Uses with their words, in `groups`, and their senses, which are named within each word."""

    uses: list[Use]
    groups: list[str]
    senses: list[str]
    name: str
    licence: str = ""

    @classmethod
    def of(cls, tags: Sequence[tuple[Use, str, str]], name: str, licence: str = "") -> "TaggedUses":
        if not tags:
            raise InputError(f"{name} has no sense tags.")
        uses, words, senses = zip(*tags, strict=True)
        return cls(list(uses), list(words), list(senses), name, licence)

    def __len__(self) -> int:
        return len(self.uses)

    def subset(self, kept: Sequence[bool]) -> "TaggedUses":
        uses, groups, senses = self.uses, self.groups, self.senses
        return replace(
            self,
            uses=list(compress(uses, kept)),
            groups=list(compress(groups, kept)),
            senses=list(compress(senses, kept)),
        )

    def pairs(self, seed: int) -> LabelledPairs:
        """A few pairs of each word that has several senses: as many the same as different."""
        by_word: dict[str, dict[str, list[Use]]] = defaultdict(lambda: defaultdict(list))
        for use, word, sense in zip(self.uses, self.groups, self.senses, strict=True):
            by_word[word][sense].append(use)
        choose, first, second, words = random.Random(seed), [], [], []
        most = max(_PAIRS_A_WORD, _ENOUGH_PAIRS // len(by_word))
        for word, senses in by_word.items():
            repeated = [own for own in senses.values() if len({use.text for use in own}) > 1]
            count = min(most // 2, sum(map(len, repeated)) // 2) * (len(senses) > 1)
            for _ in range(count):
                own = choose.choice(repeated)
                use = choose.choice(own)
                alike = choose.choice([other for other in own if other.text != use.text])
                unlike = choose.choice(choose.choice([s for s in senses.values() if s is not own]))
                first += [use, use]
                second += [alike, unlike]
                words += [word, word]
        labels = np.tile([1.0, 0.0], len(words) // 2)
        places = [f"a pair of {word!r}" for word in words]
        return LabelledPairs(first, second, labels, False, words, self.name, self.licence, places)


def tagged_uses(source: Any, language: str) -> TaggedUses | None:
    """What `source` holds if it is sense-tagged text, and None if it is anything else."""
    if isinstance(source, TaggedUses):
        return source
    if not isinstance(source, str | Path):
        rows = source.to_dict("records") if hasattr(source, "iloc") else source
        is_listed = isinstance(rows, Sequence) or hasattr(rows, "features")
        first = next(iter(rows), None) if is_listed else None
        is_tagged = isinstance(first, Mapping) and _has_senses(tuple(first))
        return _of_rows(dataset_rows(rows), "tagged uses", language) if is_tagged else None
    path = Path(source)
    if (files := semcor.tag_files(path)) is not None:
        tags = _limited(tag for content in files for tag in semcor.tags_in(content))
        return TaggedUses.of(list(tags), "SemCor", semcor.LICENCE)
    found = table_rows(path, _has_senses) if path.is_file() else None
    return _of_rows(found, path.name, language) if found else None


def _has_senses(columns: tuple[str, ...]) -> bool:
    return "sense" in map(column_key, columns) and has_one_text(columns)


def _of_rows(rows: Iterable[Row], name: str, language: str) -> TaggedUses:
    def parsed(row: Row) -> tuple[Use, str, str]:
        cells = row.by_key()
        given = parse_use_row(row.record(), language)
        if cells.get("sense") is None or not str(cells["sense"]).strip():
            raise InputError("the sense is missing.")
        return given.use.cleaned(), lemma_of(given.word).casefold(), str(cells["sense"]).strip()

    listed = list(_limited(rows))
    found = check_rows(parsed, listed, lambda number: listed[number].where)
    return TaggedUses.of(found, re.sub(r"[^\w./:+ -]", "_", name))


def _limited(items: Iterable[Any]) -> Iterator[Any]:
    for number, item in enumerate(items):
        if number == MAX_TAGS:
            raise InputError(f"Sense-tagged text may have {MAX_TAGS:,} tags. Give a part of it.")
        yield item
