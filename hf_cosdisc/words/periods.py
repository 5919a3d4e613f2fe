"""Words' uses in each period, from corpora, mappings or files of uses, in order of time."""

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
        readings = [{name: _date(name, first) for name in names} for first in ("day", "month")]
        possible = (dates for dates in readings if _are_comparable(list(dates.values())))
        orders = {tuple(sorted(names, key=dates.__getitem__)) for dates in possible}
        if len(orders) == 1:
            return list(orders.pop())
    elif _are_decades_of_one_century(names) or not all(map(_lacks_its_year, names)):
        return sorted(names, key=_count) if all(map(_NUMBER.search, names)) else names
    raise InputError(
        f"The order of the periods {excerpt(', '.join(names), 100)} depends on how they are read. "
        "Write them in numbers with the whole year first, as in 2019-12-03 or 1990s."
    )


def _date(name: str, first: str) -> list[int]:
    """The year, and then the month and day, or whatever else divides the year.

    `first` is what stands first in a date such as 01/02/2020: "day" or "month". The result is
    empty if there is then no such month.
    """
    before, year, after = _YEAR.split(name, maxsplit=1)
    month = _MONTH.search(name)
    named = [month.lastindex] if month and month.lastindex else []
    leading = _numbers(before)[:: -1 if first == "day" else 1]
    if len(leading) == 2 and leading[0] > 12:
        return []
    return [int(year), *named, *leading, *_numbers(after)]


def _are_comparable(dates: list[list[int]]) -> bool:
    """Whether all are dates, and those of one year have the same parts."""
    shapes = {(date[0], len(date)) for date in dates if date}
    return all(dates) and len(shapes) == len({year for year, _ in shapes})


def _lacks_its_year(name: str) -> bool:
    return bool(_SHORT_DATE.fullmatch(name) or _MONTH.search(name))


def _are_decades_of_one_century(names: list[str]) -> bool:
    """As "60s" and "80s" are. "90s" and "10s" may not be."""
    are_decades = all(re.fullmatch(r"'?\d0'?s", name) for name in names)
    return are_decades and len({_numbers(name)[0] <= 20 for name in names}) == 1


def _count(name: str) -> list[int]:
    """The numbers in a name such as "t2" or "9th century", which count down before Christ."""
    sign = -1 if re.search(r"\bBCE?\b", name) else 1
    return [sign * number for number in _numbers(name)]


def _numbers(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))


# A corpus, each word's uses, or files of uses.
Period: TypeAlias = "Corpus | Mapping[str, Uses]"
ByWord = dict[str, list[Use]]

# In less text, any word with enough uses to study looks like a frequent one.
FEWEST_WORDS_TO_COUNT = 2_000_000


@dataclass
class Sampling:
    """Up to `size` uses of each of `words`, or where uses are given, of every word for None.

    `forms` has the forms that the user lists for a word. `left_out` grows as periods are read.
    """

    level: Level
    words: Sequence[str] | None
    size: int
    seed: int
    forms: Mapping[str, Sequence[str]] | None = None
    columns: Columns | None = None
    left_out: LeftOut = field(default_factory=LeftOut, init=False)
    _names: dict[tuple[str, bool], str] = field(default_factory=dict, init=False)
    _corpora: list[Corpus] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.language = self.level.lexicon.language
        if self.words is not None:
            self.words = list(dict.fromkeys(map(self._name, self.words)))
        self.forms = {
            self._name(word): check_rows(check_text, as_list(forms, "forms"), "form {}".format)
            for word, forms in (self.forms or {}).items()
        }
        if unknown := self.forms.keys() - set(self.words or ()):
            raise InputError(f"Forms are listed for {min(unknown)!r}, which is not a word to find.")

    def two_periods(self, before: Period, after: "Period | None") -> dict[str, ByWord]:
        """The earlier period and then the later one, under their names."""
        if after is not None:
            return {"before": self._of(before, "before"), "after": self._of(after, "after")}
        if not (files := UsesFiles.of(before, self.columns)):
            CorpusFiles.of(before)  # A mistyped path is reported as such.
            raise InputError(
                "Give both periods, or files of uses with the columns lemma, context and grouping. "
                "To name other columns: --columns word=target,text=example,period=year"
            )
        by_period = self._by_period(self._read(files))
        if len(by_period) != 2:
            names = excerpt(", ".join(by_period), 100)
            raise InputError(
                f"The column grouping must name two periods. It has {names}. "
                "To name another column: --columns period=COLUMN"
            )
        return by_period

    def of_word(
        self, word: str, sources: Mapping[str, Period]
    ) -> tuple[list[Use], list[str] | None]:
        """Its uses, and if there are several periods, each one's. A source is a period under its
        name, except that files of uses may name their own."""
        files = [file for path in sources.values() if (file := UsesFiles.of(path, self.columns))]
        if len(files) == len(sources) and any(file.has_periods for file in files):
            by_period = self._by_period(chain(*map(self._read, files)))
        else:
            by_period = {name: self._of(source, name) for name, source in sources.items()}
        uses = {name: by_word.get(word, []) for name, by_word in by_period.items()}
        if not any(uses.values()):
            advice = " ".join(self.left_out.notes()) or "Check the language."
            raise InputError(f"{word!r} is not in the corpus. {advice}")
        for name in uses:
            if not uses[name]:
                self.left_out.add("periods without the word", name)
        periods = [name for name in uses for _ in uses[name]]
        return list(chain(*uses.values())), periods if len(uses) > 1 else None

    def counted_table(self) -> FrequencyTable | None:
        """One table from the two periods just read, if both are corpora and they are large."""
        if len(self._corpora) < 2:
            return None
        texts = chain(
            *(plain_passages(corpus, text_column(self.columns)) for corpus in self._corpora)
        )
        table = FrequencyTable.from_corpus(texts, self.language, min_count=1)
        return table if table.total >= FEWEST_WORDS_TO_COUNT else None

    def _read(self, files: UsesFiles) -> list[GivenUse]:
        given, left_out = files.read(self.language)
        self.left_out.merge(left_out)
        return given

    def _by_period(self, given: Iterable[GivenUse]) -> dict[str, ByWord]:
        by_period = defaultdict(list)
        for row in given:
            by_period[row.period].append(row)
        return {name: self._of_given(by_period[name]) for name in in_time_order(by_period)}

    def _of(self, period: Period, name: str) -> ByWord:
        if isinstance(period, Mapping) and is_mapping(period):
            given = [
                GivenUse(str(word), use, "", "")
                for word, uses in period.items()
                for use in self._parsed(str(word), uses)
            ]
            return {self._name(str(word)): [] for word in period} | self._of_given(given)
        if files := UsesFiles.of(period, self.columns):
            given = self._read(files)
            if len({row.period for row in given}) > 1:
                raise InputError(
                    f"{files.paths[0]} has several periods in its column grouping. Give it alone."
                )
            return self._of_given(given)
        if self.words is None:
            raise InputError("With a corpus, name the words to look for.")
        column = text_column(self.columns)
        corpus = CorpusFiles.of(period, column) or period
        self._corpora.append(corpus)
        lemmas = {word: without_tag(word) for word in self.words}
        forms = {lemmas[word]: listed for word, listed in (self.forms or {}).items()}
        finder = WordFinder(set(lemmas.values()), self.language, forms)
        uses, left_out = search_corpus(corpus, finder, self.size, self.seed, column, name)
        self.left_out.merge(left_out)
        return {word: uses.get(lemma, []) for word, lemma in lemmas.items()}

    def _parsed(self, word: str, uses: Uses) -> list[Use]:
        """A text with no marker is searched for the word."""

        def parsed(item: object) -> Use:
            is_bare = isinstance(item, str) and not has_markers(item)
            return self.level.parse_item(
                (item, without_tag(word)) if is_bare else item, self.language
            )

        return check_rows(parsed, self.level.listed(uses), lambda n: f"use {n} of {excerpt(word)}")

    def _of_given(self, given: Iterable[GivenUse]) -> ByWord:
        kept: dict[str, Reservoir] = defaultdict(lambda: Reservoir(self.size, self.seed))
        copies: dict[str, CopyKeys] = defaultdict(CopyKeys)
        # The uses of "plane_nn" and those of "plane" answer to either name.
        wanted = defaultdict(list)
        for word in self.words or ():
            wanted[self._name(without_tag(word))].append(word)
        for row in given:
            word, lemma = self._name(row.word), self._name(without_tag(row.word))
            names = [name for name in wanted[lemma] if name == word or lemma in (name, word)]
            for name in [word] if self.words is None else names:
                use = plain_use(row.use)
                kept[name].offer(copies[name].key(use.marked), use)
        return {word: sample.items() for word, sample in kept.items()}

    def _name(self, word: str) -> str:
        """The word as it was first spelled: "Bank" and "bank" are one word."""
        key = folded(word, self.language), is_noun_by_case(without_tag(word), self.language)
        return self._names.setdefault(key, word)


def plain_use(use: Use) -> Use:
    """A given use, with its text as a corpus's would be read."""
    return Use(*plain_text(use.text, use.spans), use.language).cleaned()


def is_mapping(period: object) -> bool:
    """A DatasetDict is a mapping too, but of splits."""
    return isinstance(period, Mapping) and not hasattr(period, "column_names")
