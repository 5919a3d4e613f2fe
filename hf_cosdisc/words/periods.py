"""Words' uses in two periods, from corpora, from mappings, or from files of uses."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from hf_cosdisc.data.sampling import Reservoir, passages, uses_of_forms
from hf_cosdisc.data.uses import GivenUse, UsesFiles, lemma_of
from hf_cosdisc.encoding.targets import Use, Uses, has_markers
from hf_cosdisc.errors import InputError, check_rows, excerpt
from hf_cosdisc.frequency.corpus import Corpus, CorpusFiles, texts
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.levels.base import Level

logger = logging.getLogger(__name__)

# A corpus, each word's uses, or files of uses.
Period: TypeAlias = "Corpus | Mapping[str, Uses]"
ByWord = dict[str, list[Use]]


@dataclass(frozen=True)
class Sampling:
    """Up to `size` uses of each of `words`, or where uses are given, of every word for None."""

    level: Level
    words: Sequence[str] | None
    size: int
    seed: int

    def periods(self, before: Period, after: "Period | None") -> tuple[ByWord, ByWord]:
        if after is not None:
            return self.of(before), self.of(after)
        if not (files := UsesFiles.of(before)):
            CorpusFiles.of(before)  # A mistyped path is reported as such.
            raise InputError(
                "Give both periods, or files of uses with the columns lemma, context and grouping."
            )
        by_period = self._by_period([files])
        if len(by_period) != 2:
            found = excerpt(", ".join(by_period), 100)
            raise InputError(f"The column grouping must name two periods. It has {found}.")
        first, second = by_period.values()
        return first, second

    def of_word(
        self, word: str, sources: Mapping[str, Period]
    ) -> tuple[list[Use], list[str] | None]:
        """Its uses, and if there are several periods, each one's. A source is a period under its
        name, except that files of uses may name their own."""
        files = [file for own in sources.values() if (file := UsesFiles.of(own))]
        if len(files) == len(sources) and any(uses.has_periods for uses in files):
            by_period = self._by_period(files)
        else:
            by_period = {name: self.of(own) for name, own in sources.items()}
        uses = [use for own in by_period.values() for use in own.get(word, ())]
        if not uses:
            raise InputError(f"{word!r} is not in the corpus, in any form. Check the language.")
        for name, own in by_period.items():
            if not own.get(word):
                logger.warning("%r is not in %s, which is left out.", word, excerpt(name, 200))
        periods = [name for name, own in by_period.items() for _ in own.get(word, ())]
        return uses, periods if len(by_period) > 1 else None

    def _by_period(self, files: Sequence[UsesFiles]) -> dict[str, ByWord]:
        """In order of the numbers that their names start with, or else as they first appear."""
        given = [use for own in files for use in own.read(self.level.lexicon.language)[0]]
        names = list(dict.fromkeys(own.period for own in given))
        numbers = {name: int(found[0]) for name in names if (found := re.match(r"\d{1,9}", name))}
        if len(numbers) == len(names):
            names.sort(key=lambda name: (numbers[name], name))
        logger.info("The periods, in order: %s.", excerpt(", ".join(names), 200))
        return {
            name: self._of_given([own for own in given if own.period == name]) for name in names
        }

    def of(self, period: Period) -> ByWord:
        language = self.level.lexicon.language
        if isinstance(period, Mapping) and is_mapping(period):
            parsed = {str(word): self._parsed(str(word), own) for word, own in period.items()}
            given = [GivenUse(word, use, "", "") for word, own in parsed.items() for use in own]
            return {word: [] for word in parsed} | self._of_given(given)
        if files := UsesFiles.of(period):
            given = files.read(language)[0]
            if len({own.period for own in given}) > 1:
                raise InputError(
                    f"{files.paths[0]} has several periods in its column grouping. Give it alone."
                )
            return self._of_given(given)
        if self.words is None:
            raise InputError("With a corpus, name the words to look for.")
        return uses_of_forms(passages(period), language, self.size, self.seed, self.words)

    def _parsed(self, word: str, uses: Uses) -> list[Use]:
        """A text with no marker is searched for the word."""

        def parsed(item: object) -> Use:
            is_bare = isinstance(item, str) and not has_markers(item)
            own = (item, lemma_of(word)) if is_bare else item
            return self.level.parse_item(own, self.level.lexicon.language)

        return check_rows(parsed, self.level.listed(uses), lambda n: f"use {n} of {excerpt(word)}")

    def _of_given(self, given: Sequence[GivenUse]) -> ByWord:
        kept: dict[str, Reservoir] = defaultdict(lambda: Reservoir(self.size, self.seed))
        wanted = None if self.words is None else set(self.words)
        for own in given:
            names = {own.word} if wanted is None else {own.word, lemma_of(own.word)} & wanted
            for name in names:
                use = own.use.cleaned()
                kept[name].offer(use.marked, use)
        return {word: own.items() for word, own in kept.items()}


def counted_table(before: Period, after: "Period | None", language: str) -> FrequencyTable | None:
    """One table from both periods, if they are corpora."""
    if after is None or any(is_mapping(own) or UsesFiles.of(own) for own in (before, after)):
        return None
    return FrequencyTable.from_corpus(chain(texts(before), texts(after)), language, min_count=1)


def is_mapping(period: object) -> bool:
    """A DatasetDict is a mapping too, but of splits."""
    return isinstance(period, Mapping) and not hasattr(period, "column_names")
