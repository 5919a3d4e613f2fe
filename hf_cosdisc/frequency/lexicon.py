"""What a fit knows about words: a frequency table and stop words for each language."""

import logging
import math
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hf_cosdisc.errors import InputError, as_list, excerpt
from hf_cosdisc.frequency.files import read_word_list
from hf_cosdisc.frequency.table import FrequencyTable, default_table, read_table
from hf_cosdisc.frequency.words import (
    Languages,
    language_code,
    language_name,
    languages_with_names,
    side_languages,
    spelling,
    word_spans,
)
from hf_cosdisc.io.hub import hub_errors, is_hub_id, quiet_downloads

logger = logging.getLogger(__name__)

TABLE_FILE = "frequencies.parquet"
_PATTERNS = (TABLE_FILE, "frequencies-*.parquet", "cosdisc/*/frequencies-*.parquet")


def published_table(source: str | Path, language: str) -> Path:
    """The table for `language`, or else the only one there is."""
    root = Path(source) if Path(source).is_dir() else _downloaded(str(source))
    # A fit's tables are named after their checksums, so equal names are equal tables.
    files = {file.name: file for pattern in _PATTERNS for file in sorted(root.glob(pattern))}
    own = [name for name in files if name.startswith(f"frequencies-{language}-")] or list(files)
    if not own:
        raise InputError(f"{source} has no frequency table: no fit, and no {TABLE_FILE}.")
    if len(own) > 1:
        raise InputError(
            f"{source} has several frequency tables, {', '.join(own)}. Give the language, or one "
            "of the files."
        )
    return files[own[0]]


def _downloaded(repo_id: str) -> Path:
    from huggingface_hub import snapshot_download

    def download(kind: str) -> Path:
        with hub_errors(f"frequency table {repo_id}"), quiet_downloads():
            return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=list(_PATTERNS)))

    try:
        return download("model")
    except FileNotFoundError:
        return download("dataset")


StopWords = Mapping[str, frozenset[str]]
StopList = str | Path | Iterable[str] | None
StopChoice = StopList | Mapping[str, StopList]


def choose_stop_words(
    choice: StopChoice, languages: Iterable[str], required: bool = True
) -> StopWords:
    """The lists, by language, that `choice` stands for.

    None is scikit-learn's list for English and NLTK's for other languages; "nltk" is all of
    NLTK's lists. Otherwise it is a file, a collection of words, or a mapping from languages to
    any of these. Unless `required`, a default list that is not installed is left empty.
    """
    if isinstance(choice, Mapping):
        own = {language_code(tag): value for tag, value in choice.items()}
        return {
            language: choose_stop_words(own.get(language), [language], required)[language]
            for language in {*languages, *own}
        }
    if isinstance(choice, str) and choice == "nltk":
        return {code: _nltk(code, True) for code in {*languages, *languages_with_names()}}
    if choice is None:
        return {code: _sklearn() if code == "en" else _nltk(code, required) for code in languages}
    if isinstance(choice, str) and choice in ("none", "sklearn"):
        choice = _sklearn() if choice == "sklearn" else ()
    elif isinstance(choice, str | Path):
        choice = read_word_list(choice)
    listed = as_list(choice, "stop words")
    if not all(isinstance(word, str) for word in listed):
        raise InputError("Stop words must all be text.")
    return {code: frozenset(spelling(word, code) for word in listed) for code in languages}


def _sklearn() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS)


def _nltk(language: str, required: bool) -> frozenset[str]:
    from nltk.corpus import stopwords

    name = language_name(language)
    try:
        listed = stopwords.words(name) if name and name in stopwords.fileids() else []
    except LookupError:
        if not required:
            return frozenset()
        raise InputError(
            "NLTK's stop-word lists are not installed. Run `python -m nltk.downloader stopwords`, "
            'or give stop words of your own, or "none".'
        ) from None
    return frozenset(spelling(word, language) for word in listed)


LOW_COVERAGE = 0.8
COVERAGE_REMEDY = (
    "Check the language. For one that wordfreq lacks, or for texts of a special field, count a "
    "table from millions of words with `cosdisc count`."
)
_REMEMBERED, _LONGEST_REMEMBERED = 200_000, 100
# A stretch of text that is one word, or else lies between words and has NaN for its frequency.
_STRETCH = np.dtype([("length", "=i4"), ("log_frequency", "=f8"), ("seen", "?")])
_pack = struct.Struct("=id?").pack

TableSource = FrequencyTable | str | Path | Mapping[str, float]
Tables = TableSource | Sequence[TableSource] | None


@dataclass(frozen=True, eq=False)
class Frequencies:
    """For each use: its mean log2 frequency, whether it is a stop word, how many words it has,
    how many of them the table lacks, and its language."""

    log: np.ndarray
    is_stop: np.ndarray
    words: np.ndarray
    unseen: np.ndarray
    languages: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Frequencies"]) -> "Frequencies":
        return cls(*map(np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)))

    def __getitem__(self, uses: np.ndarray | slice) -> "Frequencies":
        return Frequencies(*(values[uses] for values in vars(self).values()))

    @property
    def seen(self) -> np.ndarray:
        seen: np.ndarray = (self.unseen == 0) & (self.words > 0)
        return seen

    @property
    def coverage(self) -> float:
        return 1 - float(self.unseen.sum() / max(1, self.words.sum()))

    def check_coverage(self, least: int = 0) -> None:
        """Warn if the table is likely the wrong one, given `least` words to judge by."""
        unseen, words = self.unseen.sum(), self.words.sum()
        if unseen >= 2 and words >= least and self.coverage < LOW_COVERAGE:
            message = "Low coverage: %d of the %d words are not in the frequency table, and count "
            logger.warning(message + "as rare. %s", unseen, words, COVERAGE_REMEDY)


@dataclass(frozen=True, eq=False)
class Words:
    """Texts' words. `starts` and `ends` count from the start of the texts joined by spaces."""

    starts: np.ndarray
    ends: np.ndarray
    log_frequency: np.ndarray
    seen: np.ndarray


class _Runs(dict[str, bytes]):
    """The packed stretches of each run of text between spaces, with the space after it.

    Runs recur, so a text's words cost one dictionary look-up each, and no Python code.
    """

    def __init__(self, table: FrequencyTable) -> None:
        self._table = table

    def __missing__(self, run: str) -> bytes:
        packed, done = [], 0
        for start, end in word_spans(run, self._table.language):
            packed.append(_pack(start - done, math.nan, True) if start > done else b"")
            packed.append(_pack(end - start, *self._table.look_up(run[start:end])))
            done = end
        stretches = b"".join(packed) + _pack(len(run) + 1 - done, math.nan, True)
        if len(self) > _REMEMBERED:
            self.clear()
        if len(run) <= _LONGEST_REMEMBERED:
            self[run] = stretches
        return stretches


@dataclass(frozen=True, eq=False)
class Lexicon:
    """`language` is the default one. A language with no table of its own reads wordfreq's.

    For this run only: `given` are the languages of the user's own tables, or None if the user
    chose no table, not even wordfreq's. `sides` are those of a pair's two sides, where they differ.
    """

    language: str = "en"
    tables: Mapping[str, FrequencyTable] = field(default_factory=dict)
    stop_words: StopWords = field(default_factory=dict)
    given: tuple[str, ...] | None = None
    sides: Languages = None
    _runs: dict[str, _Runs] = field(default_factory=dict, init=False, repr=False)

    @property
    def side_languages(self) -> tuple[str, str]:
        """The default language of each side of a pair."""
        first, second = side_languages(self.sides)
        return first or self.language, second or self.language

    @property
    def counted(self) -> dict[str, FrequencyTable]:
        """The tables that were counted from someone's texts, and are not wordfreq's public ones."""
        return {c: t for c, t in self.tables.items() if t.origin.is_counted}

    def table(self, language: str | None = None) -> FrequencyTable:
        language = language or self.language
        if language in self.tables:
            return self.tables[language]
        return default_table(language)

    def look_up(self, keys: Sequence[tuple[str, str]]) -> Frequencies:
        """The frequencies of (target, language) pairs. Each distinct one is looked up once."""
        entries = {}
        for target, language in set(keys):
            stop_words = self.stop_words.get(language)
            is_stop = stop_words is not None and spelling(target, language) in stop_words
            entries[target, language] = *self.table(language).look_up(target), is_stop
        log, seen, is_stop = np.array([entries[key] for key in keys]).reshape(-1, 3).T
        languages = np.array([language for _, language in keys], str)
        return Frequencies(
            log, is_stop > 0, np.ones(len(keys), int), (seen == 0).astype(int), languages
        )

    def words(self, texts: Sequence[str], languages: Sequence[str]) -> Words:
        for language in set(languages) - self._runs.keys():
            self._runs[language] = _Runs(self.table(language))
        packed = [
            b"".join(map(self._runs[language].__getitem__, text.split(" ")))
            for text, language in zip(texts, languages, strict=True)
        ]
        stretches = np.frombuffer(b"".join(packed), _STRETCH)
        is_word = ~np.isnan(stretches["log_frequency"])
        ends = stretches["length"].cumsum()[is_word]
        length, log_frequency, seen = (stretches[name][is_word] for name in _STRETCH.names or ())
        return Words(ends - length, ends, log_frequency, seen)

    def with_frequencies(self, frequencies: Tables, languages: Languages = None) -> "Lexicon":
        """This lexicon with other tables: a table, a file, counts, "wordfreq", or a list of them.

        The default language becomes the first of `languages`, or else the first table's. Counts
        that state no language are taken to be in `languages`, in order.
        """
        language, other = side_languages(languages)
        sides: Languages = (language, other) if language != other else None
        if languages is None and frequencies is None:
            sides = self.sides
        lexicon = replace(self, language=language or self.language, sides=sides)
        if frequencies is None:
            return lexicon
        sources: Sequence[object] = (
            frequencies if isinstance(frequencies, list | tuple) else [frequencies]
        )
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


def _as_table(source: object, assumed: str) -> FrequencyTable:
    if isinstance(source, FrequencyTable):
        return source
    if isinstance(source, Mapping):
        return FrequencyTable.from_counts(source, assumed)
    if not isinstance(source, str | Path):
        raise InputError(f"Expected a FrequencyTable, a file or counts, got {excerpt(source)}.")
    if source == "wordfreq":
        return FrequencyTable.from_wordfreq(assumed)
    if Path(source).is_dir() or ("/" in str(source) and is_hub_id(source)):
        return read_table(published_table(source, assumed), assumed)
    return read_table(source, assumed)
