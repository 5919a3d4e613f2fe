"""Sampling words' uses in each period, and putting the periods' names in order of time."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias

from hf_cosdisc.data.corpora import CopyKeys, Reservoir, plain_passages, search_corpus
from hf_cosdisc.data.uses import GivenUse, UsesFiles
from hf_cosdisc.errors import InputError, LeftOut, as_list, check_rows, excerpt
from hf_cosdisc.frequency.corpus import Corpus, CorpusFiles, text_column
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.inputs.lemmas import WordFinder, folded, is_noun_by_case, plain_text, without_tag
from hf_cosdisc.inputs.levels import Level
from hf_cosdisc.inputs.targets import Use, Uses, check_text, has_markers
from hf_cosdisc.io.columns import Columns

# A corpus, a mapping from each word to its uses, or files of uses.
Period: TypeAlias = "Corpus | Mapping[str, Uses]"
UsesByWord = dict[str, list[Use]]

# In less text, any word with enough uses to study looks like a frequent one.
MIN_WORDS_TO_COUNT = 2_000_000

# Each month has a group of its own, so the group that matched is the month's number.
_MONTH = re.compile(
    r"\b(?:(jan(?:uary)?)|(feb(?:ruary)?)|(mar(?:ch)?)|(apr(?:il)?)|(may)|(june?)|(july?)"
    r"|(aug(?:ust)?)|(sep(?:t|tember)?)|(oct(?:ober)?)|(nov(?:ember)?)|(dec(?:ember)?))(?![a-z])",
    re.IGNORECASE,
)
_EARLY = ("before", "pre", "early", "earlier", "old", "older", "past")
_LATE = ("after", "post", "late", "later", "new", "newer", "present")
_YEAR = re.compile(r"(?<!\d)(\d{4})(?!\d)")
_NUMBER = re.compile(r"\d{1,18}")
_SHORT_DATE = re.compile(r"\d\d?[-/]\d\d?|\d\d?([-/.])\d\d?\1\d\d|'?\d0'?s")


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
    left_out: LeftOut = field(default_factory=LeftOut, init=False)
    _first_spellings: dict[tuple[str, bool], str] = field(default_factory=dict, init=False)
    _corpora: list[Corpus] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.language = self.preprocessor.lexicon.language
        if self.words is not None:
            self.words = list(dict.fromkeys(map(self._canonical, self.words)))
        self.forms = {
            self._canonical(word): check_rows(check_text, as_list(forms, "forms"), "form {}".format)
            for word, forms in (self.forms or {}).items()
        }
        if unknown := self.forms.keys() - set(self.words or ()):
            raise InputError(f"Forms are listed for {min(unknown)!r}, which is not a word to find.")

    def two_periods(self, before: Period, after: "Period | None") -> dict[str, UsesByWord]:
        """The earlier period and then the later one, under their names."""
        if after is not None:
            return {"before": self._sample(before, "before"), "after": self._sample(after, "after")}
        if not (files := UsesFiles.of(before, self.columns)):
            CorpusFiles.of(before)  # A mistyped path is reported as such.
            raise InputError(
                "Give both periods, or files of uses with the columns lemma, context and grouping. "
                "To name other columns: --columns word=target,text=example,period=year"
            )
        by_period = self._sample_by_period(self._read(files))
        if len(by_period) != 2:
            names = excerpt(", ".join(by_period), 100)
            raise InputError(
                f"The column grouping must name two periods. It has {names}. "
                "To name another column: --columns period=COLUMN"
            )
        return by_period

    def one_word(
        self, word: str, sources: Mapping[str, Period]
    ) -> tuple[list[Use], list[str] | None]:
        """The word's uses, and the period of each, or None if there is only one period.

        Each source is a period under its name, unless they are files of uses that name periods.
        """
        files = [file for path in sources.values() if (file := UsesFiles.of(path, self.columns))]
        if len(files) == len(sources) and any(file.has_periods for file in files):
            by_period = self._sample_by_period(chain(*map(self._read, files)))
        else:
            by_period = {name: self._sample(source, name) for name, source in sources.items()}
        uses = {name: by_word.get(word, []) for name, by_word in by_period.items()}
        if not any(uses.values()):
            advice = " ".join(self.left_out.notes()) or "Check the language."
            raise InputError(f"{word!r} is not in the corpus. {advice}")
        periods = []
        for name, period_uses in uses.items():
            periods += [name] * len(period_uses)
            if not period_uses:
                self.left_out.add("periods without the word", name)
        return list(chain(*uses.values())), periods if len(uses) > 1 else None

    def counted_table(self) -> FrequencyTable | None:
        """One table from the two periods just read, if both are corpora and they are large."""
        if len(self._corpora) < 2:
            return None
        column = text_column(self.columns)
        texts = chain.from_iterable(plain_passages(corpus, column) for corpus in self._corpora)
        table = FrequencyTable.from_corpus(texts, self.language, min_count=1)
        return table if table.total >= MIN_WORDS_TO_COUNT else None

    def _read(self, files: UsesFiles) -> list[GivenUse]:
        given, left_out = files.read(self.language)
        self.left_out.merge(left_out)
        return given

    def _sample_by_period(self, given: Iterable[GivenUse]) -> dict[str, UsesByWord]:
        by_period = defaultdict(list)
        for row in given:
            by_period[row.period].append(row)
        return {name: self._sample_given(by_period[name]) for name in in_time_order(by_period)}

    def _sample(self, period: Period, name: str) -> UsesByWord:
        """One period's uses. `name` is for the notes on what is left out."""
        # A DatasetDict is a mapping too, but of splits.
        if isinstance(period, Mapping) and not hasattr(period, "column_names"):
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
                    f"{files.paths[0]} has several periods in its column grouping. Give it alone."
                )
            return self._sample_given(given)
        return self._sample_corpus(period, name)

    def _sample_corpus(self, source: Period, name: str) -> UsesByWord:
        if self.words is None:
            raise InputError("With a corpus, name the words to look for.")
        column = text_column(self.columns)
        corpus = CorpusFiles.of(source, column) or source
        self._corpora.append(corpus)
        lemmas = {word: without_tag(word) for word in self.words}
        forms = {lemmas[word]: listed for word, listed in (self.forms or {}).items()}
        finder = WordFinder(set(lemmas.values()), self.language, forms)
        uses, left_out = search_corpus(corpus, finder, self.size, self.seed, column, name)
        self.left_out.merge(left_out)
        return {word: uses.get(lemma, []) for word, lemma in lemmas.items()}

    def _parse_uses(self, word: str, uses: Uses) -> list[Use]:
        """The uses given for `word`. A text with no marker is searched for it."""

        def parse(item: object) -> Use:
            if isinstance(item, str) and not has_markers(item):
                item = item, without_tag(word)
            return self.preprocessor.parse_item(item, self.language)

        items = self.preprocessor.listed(uses)
        return check_rows(parse, items, lambda row: f"use {row} of {excerpt(word)}")

    def _sample_given(self, given: Iterable[GivenUse]) -> UsesByWord:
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


def plain_use(use: Use) -> Use:
    """A given use, without the typography and tags that are also taken out of a corpus."""
    return Use(*plain_text(use.text, use.spans), use.language, use.where).cleaned()


def in_time_order(periods: Iterable[str]) -> list[str]:
    """The distinct names, earliest first. Those that tell no time, such as genres, stay in order.

    Raises InputError for dates whose order depends on how they are read.
    """
    names = list(dict.fromkeys(periods))
    if len(names) < 2:
        return names
    if all(name.lower() in _EARLY + _LATE for name in names):
        return sorted(names, key=lambda name: name.lower() in _LATE)
    if all(re.fullmatch(r"-?\d+(\.\d)?", name) for name in names):
        return sorted(names, key=float)
    if all(map(_YEAR.search, names)):
        orders = set()
        for day_first in True, False:
            dates = {name: _date(name, day_first) for name in names}
            if _are_comparable(list(dates.values())):
                orders.add(tuple(sorted(names, key=dates.__getitem__)))
        if len(orders) == 1:
            return list(orders.pop())
    elif _are_decades_of_one_century(names) or not all(map(_lacks_its_year, names)):
        return sorted(names, key=_signed_numbers) if all(map(_NUMBER.search, names)) else names
    raise InputError(
        f"The order of the periods {excerpt(', '.join(names), 100)} depends on how they are read. "
        "Write them in numbers with the whole year first, as in 2019-12-03 or 1990s."
    )


def _date(name: str, day_first: bool) -> list[int]:
    """The year, and then the month and day, or whatever else divides the year.

    `day_first` says how to read a date such as 01/02/2020. The result is empty if that reading
    gives no real month.
    """
    before, year, after = _YEAR.split(name, maxsplit=1)
    month = _MONTH.search(name)
    month_number = [month.lastindex] if month and month.lastindex else []
    leading = _numbers(before)[::-1] if day_first else _numbers(before)
    if len(leading) == 2 and leading[0] > 12:
        return []
    return [int(year), *month_number, *leading, *_numbers(after)]


def _are_comparable(dates: list[list[int]]) -> bool:
    """Whether all are dates, and those of one year have the same parts."""
    shapes = {(date[0], len(date)) for date in dates if date}
    return all(dates) and len(shapes) == len({year for year, _ in shapes})


def _lacks_its_year(name: str) -> bool:
    return bool(_SHORT_DATE.fullmatch(name) or _MONTH.search(name))


def _are_decades_of_one_century(names: list[str]) -> bool:
    """True for "60s" and "80s". False for "90s" and "10s", which may be in either order."""
    are_decades = all(re.fullmatch(r"'?\d0'?s", name) for name in names)
    return are_decades and len({_numbers(name)[0] <= 20 for name in names}) == 1


def _signed_numbers(name: str) -> list[int]:
    """The numbers in a name such as "t2" or "9th century", negative if it says BC."""
    sign = -1 if re.search(r"\bBCE?\b", name) else 1
    return [sign * number for number in _numbers(name)]


def _numbers(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))
