"""What a fit knows about words: a frequency table and stop words for each language."""

import logging
import math
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hf_cosdisc.errors import InputError, as_list
from hf_cosdisc.frequency.files import read_word_list
from hf_cosdisc.frequency.table import FrequencyTable, default_table, load_table
from hf_cosdisc.frequency.words import (
    Languages,
    language_code,
    side_languages,
    spelling,
    word_spans,
)

logger = logging.getLogger(__name__)


StopWords = Mapping[str, frozenset[str]]
StopList = str | Path | Iterable[str] | None
StopChoice = StopList | Mapping[str, StopList]

NLTK_NAMES = {
    "ar": "arabic", "az": "azerbaijani", "bn": "bengali", "ca": "catalan", "da": "danish",
    "de": "german", "el": "greek", "en": "english", "es": "spanish", "eu": "basque",
    "fi": "finnish", "fr": "french", "he": "hebrew", "hu": "hungarian", "id": "indonesian",
    "it": "italian", "kk": "kazakh", "nb": "norwegian", "ne": "nepali", "nl": "dutch",
    "pt": "portuguese", "ro": "romanian", "ru": "russian", "sl": "slovene", "sv": "swedish",
    "tg": "tajik", "tr": "turkish", "zh": "chinese",
}  # fmt: skip
LOW_COVERAGE = 0.8
COVERAGE_REMEDY = (
    "Check the language. For one that wordfreq lacks, or for texts of a special field, count a "
    "table from millions of words with `cosdisc count`."
)
_MAX_CACHED_CHUNKS, _MAX_CACHED_LENGTH = 200_000, 100
# A segment of text is one word, or else lies between words and has NaN for its frequency.
_SEGMENT = np.dtype([("length", "=i4"), ("log_frequency", "=f8"), ("seen", "?")])
_pack_segment = struct.Struct("=id?").pack

TableSource = FrequencyTable | str | Path | Mapping[str, float]
Tables = TableSource | Sequence[TableSource] | None


def choose_stop_words(
    choice: StopChoice, languages: Iterable[str], required: bool = True
) -> StopWords:
    """The lists, by language, that `choice` stands for.

    None is scikit-learn's list for English and NLTK's for other languages; "nltk" is all of
    NLTK's lists. Otherwise it is a file, a collection of words, or a mapping from languages to
    any of these. Unless `required`, a default list that is not installed is left empty.
    """
    if isinstance(choice, Mapping):
        choices = {language_code(tag): value for tag, value in choice.items()}
        return {
            language: choose_stop_words(choices.get(language), [language], required)[language]
            for language in {*languages, *choices}
        }
    if isinstance(choice, str) and choice == "nltk":
        return {code: _nltk(code, True) for code in {*languages, *NLTK_NAMES}}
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

    name = NLTK_NAMES.get(language)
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


@dataclass(frozen=True, eq=False)
class Frequencies:
    """What the tables say about some uses. Each array has one entry for each use."""

    log: np.ndarray  # The mean log2 frequency of its words.
    is_stop: np.ndarray
    words: np.ndarray  # How many words it has.
    unseen: np.ndarray  # How many of them the table lacks.
    languages: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Frequencies"]) -> "Frequencies":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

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
    """The words of some texts. `starts` and `ends` are offsets in the texts joined by spaces."""

    starts: np.ndarray
    ends: np.ndarray
    log_frequency: np.ndarray
    seen: np.ndarray


class _SegmentCache(dict[str, bytes]):
    """For each chunk of text between spaces: its segments, and the space after it, as bytes.

    Chunks recur, so most of a text's words cost one dictionary look-up and no Python code.
    """

    def __init__(self, table: FrequencyTable) -> None:
        self._table = table

    def __missing__(self, chunk: str) -> bytes:
        packed, position = [], 0
        for start, end in word_spans(chunk, self._table.language):
            if start > position:
                packed.append(_pack_segment(start - position, math.nan, True))
            packed.append(_pack_segment(end - start, *self._table.look_up(chunk[start:end])))
            position = end
        segments = b"".join(packed) + _pack_segment(len(chunk) + 1 - position, math.nan, True)
        if len(self) > _MAX_CACHED_CHUNKS:
            self.clear()
        if len(chunk) <= _MAX_CACHED_LENGTH:
            self[chunk] = segments
        return segments


@dataclass(frozen=True, eq=False)
class Lexicon:
    """Frequency tables and stop words by language. A language with no table reads wordfreq's.

    `language` is the default one. The last two fields are not saved with a fit. `given` has the
    languages of the tables that the user passed in, and is None if they passed none, not even
    wordfreq's. `sides` has the languages of a pair's two sides, where those differ.
    """

    language: str = "en"
    tables: Mapping[str, FrequencyTable] = field(default_factory=dict)
    stop_words: StopWords = field(default_factory=dict)
    given: tuple[str, ...] | None = None
    sides: Languages = None
    _segments: dict[str, _SegmentCache] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_segments": {}}  # Those hold wordfreq's tables, and change with use.

    @property
    def side_languages(self) -> tuple[str, str]:
        """The default language of each side of a pair."""
        first, second = side_languages(self.sides)
        return first or self.language, second or self.language

    @property
    def counted(self) -> dict[str, FrequencyTable]:
        """The tables that were counted from someone's texts, and are not wordfreq's public ones."""
        return {code: table for code, table in self.tables.items() if table.origin.is_counted}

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
        """Every word of the texts, with its place and its frequency."""
        for language in set(languages) - self._segments.keys():
            self._segments[language] = _SegmentCache(self.table(language))
        packed = [
            b"".join(map(self._segments[language].__getitem__, text.split(" ")))
            for text, language in zip(texts, languages, strict=True)
        ]
        segments = np.frombuffer(b"".join(packed), _SEGMENT)
        is_word = ~np.isnan(segments["log_frequency"])
        ends = segments["length"].cumsum()[is_word]
        starts = ends - segments["length"][is_word]
        return Words(starts, ends, segments["log_frequency"][is_word], segments["seen"][is_word])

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
        tables = {table.language: table for table in map(load_table, sources, assumed)}
        if len(tables) < len(sources):
            raise InputError("Two of the frequency tables are for one language. Give one for each.")
        if language and {language, other}.isdisjoint(tables):
            raise InputError(
                f"The language is {language!r}, but no frequency table given is for it. "
                f"Make the table with language={language!r}."
            )
        source_of = dict(zip(tables, sources, strict=True))
        given = tuple(code for code in tables if source_of[code] != "wordfreq")
        default = language or next(iter(tables), self.language)
        return replace(lexicon, language=default, tables={**self.tables, **tables}, given=given)

    def check_used(self, languages: Collection[str]) -> None:
        """Raise InputError if data in `languages` would read none of the tables given."""
        if self.given and languages and set(self.given).isdisjoint(languages):
            raise InputError(
                f"The frequency table is for {self.given[0]!r}, and the rows are in "
                f"{', '.join(map(repr, sorted(languages)))}, so it would go unused. "
                "Give the table's language when you count or load it."
            )
