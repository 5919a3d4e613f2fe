"""What a fit knows about words: a frequency table and stop words for each language."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from hf_cosdisc.errors import InputError, excerpt
from hf_cosdisc.frequency.stop_words import StopWords
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import Languages, side_languages, spelling

logger = logging.getLogger(__name__)

LOW_COVERAGE = 0.8
COVERAGE_REMEDY = (
    "Check the language. A table of your own needs millions of words like these; "
    'with fewer, use "wordfreq" for the frequencies.'
)
_REMEMBERED = 200_000


class Entry(NamedTuple):
    """log2 of a word's frequency, and whether it is in the table and on the stop list."""

    log_frequency: float
    seen: bool
    is_stop: bool


@dataclass(frozen=True, eq=False)
class Lexicon:
    """`language` is the default one. A language with no table of its own reads wordfreq's.

    For this run only: `given` are the languages of the user's own tables, and `sides` those of
    a pair's two sides, where they differ.
    """

    language: str = "en"
    tables: Mapping[str, FrequencyTable] = field(default_factory=dict)
    stop_words: StopWords = field(default_factory=dict)
    given: tuple[str, ...] = ()
    sides: Languages = None
    _entries: dict[tuple[str, str], Entry] = field(default_factory=dict, init=False, repr=False)

    def table(self, language: str | None = None) -> FrequencyTable:
        language = language or self.language
        if language in self.tables:
            return self.tables[language]
        return FrequencyTable.from_wordfreq(language)

    def look_up(self, text: str, language: str) -> Entry:
        entry = self._entries.get((text, language))
        if entry is None:
            if len(self._entries) > _REMEMBERED:
                self._entries.clear()
            is_stop = spelling(text, language) in self.stop_words.get(language, ())
            entry = Entry(*self.table(language).look_up(text), is_stop)
            self._entries[text, language] = entry
        return entry

    def with_frequencies(self, frequencies: Any, languages: Languages = None) -> "Lexicon":
        """This lexicon with other tables: a table, a file, counts, "wordfreq", or a list of them.

        The default language becomes the first of `languages`, or else the first table's. Counts
        that state no language are taken to be in `languages`, in order.
        """
        language, other = side_languages(languages)
        sides = (language, other) if language != other else None
        lexicon = replace(self, language=language or self.language, sides=sides)
        if frequencies is None:
            return lexicon
        sources = frequencies if isinstance(frequencies, list | tuple) else [frequencies]
        assumed = [lexicon.language, *[other or lexicon.language] * len(sources)]
        tables = {table.language: table for table in map(_as_table, sources, assumed)}
        if len(tables) < len(sources):
            raise InputError("Two of the frequency tables are for one language. Give one for each.")
        if language and {language, other}.isdisjoint(tables):
            raise InputError(
                f"The language is {language!r}, but no frequency table given is for it. "
                f"Make the table with language={language!r}."
            )
        own = tuple(code for code, s in zip(tables, sources, strict=True) if s != "wordfreq")
        default = language or next(iter(tables), self.language)
        return replace(lexicon, language=default, tables={**self.tables, **tables}, given=own)

    def check_used(self, languages: Collection[str]) -> None:
        """Raise InputError if data in `languages` would read none of the tables given."""
        if self.given and languages and set(self.given).isdisjoint(languages):
            raise InputError(
                f"The frequency table is for {self.given[0]!r}, and the rows are in "
                f"{', '.join(map(repr, sorted(languages)))}, so it would go unused. "
                "Give the table's language when you count or load it."
            )


def warn_of_low_coverage(seen: Sequence[bool], least: int = 0) -> None:
    """Log a warning if so many words are unseen that the table is likely the wrong one."""
    unseen = len(seen) - sum(seen)
    if unseen >= 2 and len(seen) >= least and unseen > (1 - LOW_COVERAGE) * len(seen):
        logger.warning(
            "Low coverage: %d of the %d words checked are not in the frequency table, and count "
            "as rare. %s",
            unseen,
            len(seen),
            COVERAGE_REMEDY,
        )


def _as_table(source: Any, assumed: str) -> FrequencyTable:
    if isinstance(source, FrequencyTable):
        return source
    if isinstance(source, Mapping):
        return FrequencyTable.from_counts(source, assumed)
    if not isinstance(source, str | Path):
        raise InputError(f"Expected a FrequencyTable, a file or counts, got {excerpt(source)}.")
    if source == "wordfreq":
        return FrequencyTable.from_wordfreq(assumed)
    return FrequencyTable.read(source, assumed)
