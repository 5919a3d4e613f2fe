"""Sampling words' uses in each period, from corpora, mappings and tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

from hf_cosdisc.data.corpora import (
    CopyKeys,
    Reservoir,
    WordSearch,
    dated_tables,
    open_period,
    plain_passages,
    search_corpus,
)
from hf_cosdisc.data.uses import GivenUse, UsesFiles
from hf_cosdisc.errors import InputError, LeftOut, as_list, check_rows, excerpt
from hf_cosdisc.frequency.corpus import Corpus, CorpusFiles, rereadable, text_column
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.inputs.lemmas import WordFinder, folded, is_noun_by_case, plain_text, without_tag
from hf_cosdisc.inputs.levels import Level
from hf_cosdisc.inputs.targets import Use, Uses, check_text, has_markers
from hf_cosdisc.io.columns import Columns
from hf_cosdisc.words.dates import Bins, in_time_order

# A corpus, a mapping from each word to its uses, or files of uses.
Period: TypeAlias = "Corpus | Mapping[str, Uses]"
# Periods under their names, a list of them, or a table whose rows name their periods or dates.
Periods: TypeAlias = "Mapping[Any, Period] | Sequence[Period] | Corpus"
UsesByWord = dict[str, list[Use]]

# In less text, any word with enough uses to study looks like a frequent one.
MIN_WORDS_TO_COUNT = 2_000_000
MAX_PERIODS = 100
# Of one word in all periods, since each of its uses is compared with every other.
MAX_USES = 5000


@dataclass
class Sampling:
    """Draws up to `size` uses of each of `words` from periods.

    With `words` of None, it draws every word of the given uses. `forms` has the forms that the
    user lists for a word. `left_out` grows as periods are read.
    """

    preprocessor: Level
    words: Sequence[str] | None
    size: int
    seed: int
    forms: Mapping[str, Sequence[str]] | None = None
    columns: Columns | None = None
    bin_width: int | str | None = None
    left_out: LeftOut = field(default_factory=LeftOut, init=False)
    _first_spellings: dict[tuple[str, bool], str] = field(default_factory=dict, init=False)
    # For each period that was a corpus, a way to read its passages again.
    _corpora: list[Callable[[], Iterable[str]]] = field(default_factory=list, init=False)
    _has_given_uses: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.language = self.preprocessor.lexicon.language
        self._bins = Bins(self.bin_width)
        if self.words is not None:
            self.words = list(dict.fromkeys(map(self._canonical, self.words)))
        self.forms = {
            self._canonical(word): check_rows(check_text, as_list(forms, "forms"), "form {}".format)
            for word, forms in (self.forms or {}).items()
        }
        if unknown := self.forms.keys() - set(self.words or ()):
            raise InputError(f"Forms are listed for {min(unknown)!r}, which is not a word to find.")

    def draw(self, periods: Periods, needs_several: bool = True) -> dict[str, UsesByWord]:
        """Each period's uses under its name, earliest first."""
        if _is_mapping(periods):
            if self.bin_width is not None:
                raise InputError("A bin width needs a table with dates, and these are periods.")
            sources = {str(name): source for name, source in periods.items()}
            with suppress(InputError):  # Where the names leave a doubt, the user's order holds.
                sources = {name: sources[name] for name in in_time_order(sources)}
            by_period = self._sample_each(sources)
        else:
            listed: list[Any] = [periods]
            if isinstance(periods, list | tuple) and not any(map(_is_row, periods[:1])):
                listed = list(periods)
            if (needs_several and len(listed) == 1) or self._rows_name_periods(listed):
                by_period = self._sample_dated(listed)
            else:
                by_period = self._sample_each(self._named(listed))
        if needs_several and len(by_period) < 2:
            raise InputError(
                f"Change needs two or more periods, and there are {list(by_period)}. Give more, "
                "a smaller bin width, or another column: --columns period=COLUMN"
            )
        size = MAX_USES // max(len(by_period), 1)  # The start of a sample is a sample too.
        return {
            name: {word: uses[:size] for word, uses in by_word.items()}
            for name, by_word in by_period.items()
        }

    def one_word(self, word: str, periods: Periods) -> tuple[list[Use], list[str] | None]:
        """The word's uses, and the period of each, or None if there is only one period."""
        by_period = self.draw(periods, needs_several=False)
        uses = {name: by_word.get(word, []) for name, by_word in by_period.items()}
        if not any(uses.values()):
            advice = " ".join(self.left_out.notes()) or "Check the language."
            raise InputError(f"{word!r} is not in the corpus. {advice}")
        names = []
        for name, period_uses in uses.items():
            names += [name] * len(period_uses)
            if not period_uses:
                self.left_out.add("periods without the word", name)
        return list(chain(*uses.values())), names if len(uses) > 1 else None

    def counted_table(self) -> FrequencyTable | None:
        """One table from the periods just read, if all are corpora and together they are large."""
        if self._has_given_uses:
            return None
        texts = chain.from_iterable(read() for read in self._corpora)
        table = FrequencyTable.from_corpus(texts, self.language, min_count=1)
        return table if table.total >= MIN_WORDS_TO_COUNT else None

    def _read(self, files: UsesFiles) -> list[GivenUse]:
        given, left_out = files.read(self.language)
        self.left_out.merge(left_out)
        return given

    def _rows_name_periods(self, sources: list[Any]) -> bool:
        if self.bin_width is not None or {"period", "date", "year"} & set(self.columns or ()):
            return True
        files = [file for source in sources if (file := UsesFiles.of(source, self.columns))]
        if not files or len(files) < len(sources):
            return False
        if len(files) > 2:
            files = [UsesFiles([path for file in files for path in file.paths], files[0].roles)]
        return any(file.has_periods for file in files)

    def _named(self, sources: list[Any]) -> dict[str, Period]:
        """Files and Hub ids under their own names, and other sources under their numbers."""
        named = {}
        for number, source in enumerate(sources, 1):
            name = str(source if isinstance(source, str | Path) else number)
            named[f"{name} ({number})" if name in named else name] = open_period(
                source, self.columns
            )
        return named

    def _sample_each(self, sources: Mapping[str, Period]) -> dict[str, UsesByWord]:
        _check_count(sources)
        return {name: self._sample(rereadable(source), name) for name, source in sources.items()}

    def _sample_dated(self, sources: list[Any]) -> dict[str, UsesByWord]:
        """Tables of uses, or of texts to search, whose rows give their periods or dates."""
        tables = dated_tables(sources, self.columns, self.bin_width is not None, self.left_out)
        if tables.has_words:
            given = defaultdict(list)
            rows = ((row, row.period, row.use.where) for row in self._read(tables))
            for row, name, _ in self._in_periods(rows):
                given[name].append(row)
            return {name: self._sample_given(given[name]) for name in self._bins.in_order(given)}
        finder = self._finder()
        searches: dict[str, WordSearch] = defaultdict(
            lambda: WordSearch(finder, self.size, self.seed)
        )
        for text, name, where in self._in_periods(tables.texts()):
            searches[name].read(text, where)
        self._corpora.append(lambda: plain_passages(text for text, _, _ in tables.texts()))
        names = self._bins.in_order(searches)
        return {
            name: self._by_word(searches[name].uses(), searches[name].left_out(name))
            for name in names
        }

    def _in_periods(
        self, rows: Iterable[tuple[Any, object, str]]
    ) -> Iterator[tuple[Any, str, str]]:
        """Each (item, date, place) that has a date, with the name of its period instead."""
        names = set()
        for item, date, where in rows:
            try:
                name = self._bins.period(date)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            if name:
                names.add(name)
                _check_count(names)
                yield item, name, where
            else:
                self.left_out.add("rows without a period or date", where)

    def _sample(self, period: Period, name: str) -> UsesByWord:
        """One period's uses. `name` is for the notes on what is left out."""
        if _is_mapping(period):
            given = [
                GivenUse(str(word), use, "", "")
                for word, uses in period.items()
                for use in self._parse_uses(str(word), uses)
            ]
            return {self._canonical(str(word)): [] for word in period} | self._sample_given(given)
        if files := UsesFiles.of(period, self.columns):
            given = self._read(files)
            if len({row.period for row in given}) > 1:
                raise InputError(
                    f"{name} has several periods in its column grouping. Give it alone."
                )
            return self._sample_given(given)
        column = text_column(self.columns)
        finder, corpus = self._finder(), CorpusFiles.of(period, column) or period
        self._corpora.append(lambda: plain_passages(corpus, column))
        return self._by_word(*search_corpus(corpus, finder, self.size, self.seed, column, name))

    def _finder(self) -> WordFinder:
        if self.words is None:
            raise InputError("With a corpus, name the words to look for: words=, or --words.")
        forms = {without_tag(word): listed for word, listed in (self.forms or {}).items()}
        return WordFinder(set(map(without_tag, self.words)), self.language, forms)

    def _by_word(self, by_lemma: UsesByWord, left_out: LeftOut) -> UsesByWord:
        """What a search gave, under the words as the user wrote them."""
        self.left_out.merge(left_out)
        return {word: by_lemma.get(without_tag(word), []) for word in self.words or ()}

    def _parse_uses(self, word: str, uses: Uses) -> list[Use]:
        """The uses given for `word`. A text with no marker is searched for it."""

        def parse(item: object) -> Use:
            if isinstance(item, str) and not has_markers(item):
                item = item, without_tag(word)
            return self.preprocessor.parse_item(item, self.language)

        items = self.preprocessor.listed(uses)
        return check_rows(parse, items, lambda row: f"use {row} of {excerpt(word)}")

    def _sample_given(self, given: Iterable[GivenUse]) -> UsesByWord:
        self._has_given_uses = True
        samples: dict[str, Reservoir] = defaultdict(lambda: Reservoir(self.size, self.seed))
        copies: dict[str, CopyKeys] = defaultdict(CopyKeys)
        wanted_by_lemma = defaultdict(list)
        for word in self.words or ():
            wanted_by_lemma[self._canonical(without_tag(word))].append(word)
        for row in given:
            word, lemma = self._canonical(row.word), self._canonical(without_tag(row.word))
            # "plane" and "plane_nn" match each other, but "plane_nn" and "plane_vb" do not.
            matches = [w for w in wanted_by_lemma[lemma] if w == word or lemma in (w, word)]
            for name in [word] if self.words is None else matches:
                use = plain_use(row.use)
                samples[name].offer(copies[name].key(use.marked), use)
        return {word: sample.items() for word, sample in samples.items()}

    def _canonical(self, word: str) -> str:
        """The word as it was first spelled: "Bank" and "bank" are one word."""
        key = folded(word, self.language), is_noun_by_case(without_tag(word), self.language)
        return self._first_spellings.setdefault(key, word)


def _is_mapping(source: Any) -> TypeGuard[Mapping[Any, Any]]:
    return isinstance(source, Mapping) and not hasattr(source, "column_names")  # A DatasetDict.


def _is_row(item: object) -> bool:
    """Whether this is a table's row, as against a mapping from words to lists of uses."""
    return isinstance(item, Mapping) and any(isinstance(cell, str) for cell in item.values())


def _check_count(periods: Sized) -> None:
    if len(periods) > MAX_PERIODS:
        raise InputError(
            f"There are over {MAX_PERIODS} periods. Put dates into fewer bins, as in "
            '--bin-width 10 or bin_width=10 for decades, or "6 months".'
        )


def plain_use(use: Use) -> Use:
    """A given use, without the typography and tags that are also taken out of a corpus."""
    return Use(*plain_text(use.text, use.spans), use.language, use.where).cleaned()
