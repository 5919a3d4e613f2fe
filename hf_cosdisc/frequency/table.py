"""A frequency table: how often each word of one language occurs, and where tables come from."""

import hashlib
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import version
from numbers import Real
from pathlib import Path

from hf_cosdisc.errors import InputError, RowErrors, check_positive, excerpt
from hf_cosdisc.frequency.corpus import Corpus, count_words, text_column
from hf_cosdisc.frequency.files import is_parquet, read_counts, read_parquet, write_parquet
from hf_cosdisc.frequency.words import language_code, spelling, word_shaped, words
from hf_cosdisc.io.columns import Columns
from hf_cosdisc.io.files import existing_file, replacing
from hf_cosdisc.io.hub import hub_errors, is_hub_id, quiet_downloads

TABLE_FILE = "frequencies.parquet"
_PATTERNS = (TABLE_FILE, "frequencies-*.parquet", "cosdisc/*/frequencies-*.parquet")
WORDFREQ_CREDITS = (
    "wordfreq, by Robyn Speer (https://github.com/rspeer/wordfreq). Its data draws on Wikipedia, "
    "Google Books Ngrams, OpenSubtitles through OPUS, the freely available SUBTLEX lists of "
    "Marc Brysbaert and colleagues, the Leeds Internet Corpus, ParaCrawl and other sources."
)
# wordfreq's factor for each word boundary that its segmenter has inferred.
_CHINESE_JOIN = 10


@dataclass(frozen=True)
class Origin:
    """What a table records besides its counts.

    `total` is the size of the corpus and `floor` the count of an unseen word. With
    `pooled_digits`, numbers of one shape share an entry, as in wordfreq.
    """

    name: str
    language: str
    total: float
    floor: float
    pooled_digits: bool = False
    licence: str = ""
    credits: str = ""

    def __post_init__(self) -> None:
        if not 0 < self.floor <= self.total < math.inf or self.floor / self.total == 0:
            raise ValueError("its floor and total are not positive and in order")

    @property
    def is_counted(self) -> bool:
        """Whether the table lists the words of someone's texts, and is no public one."""
        return not self.name.startswith(("wordfreq", "none"))


@dataclass(frozen=True, eq=False)
class FrequencyTable:
    """Word counts for one language. Words are looked up by surface form, in any letter case."""

    counts: Mapping[str, float] = field(repr=False)
    origin: Origin

    @classmethod
    def from_wordfreq(cls, language: str = "en") -> "FrequencyTable":
        """wordfreq's table. Its counts are shares, so its total is 1.

        Example:
            >>> FrequencyTable.from_wordfreq("fr").frequency("banque")
        """
        return _wordfreq(language_code(language))

    @classmethod
    def from_counts(
        cls, counts: Mapping[str, float], language: str = "en", total: float | None = None
    ) -> "FrequencyTable":
        """A table of the given counts. `total` is the corpus size, needed if they omit some words.

        Example:
            >>> FrequencyTable.from_counts({"the": 900, "bank": 40}, total=1000)
        """
        problems = [
            (excerpt(word), f"expected a word and a count of 0 or more, got {excerpt(count)}.")
            for word, count in counts.items()
            if not (isinstance(word, str) and isinstance(count, Real) and 0 <= count < math.inf)
        ]
        if problems:
            raise RowErrors(problems)
        return cls._merged(counts.items(), language_code(language), total)

    @classmethod
    def from_file(
        cls,
        path: str | Path,
        language: str | None = None,
        total: float | None = None,
        *,
        columns: Columns | None = None,
    ) -> "FrequencyTable":
        """A saved table, or text with a word and a count on each line (English by default).

        `columns` names the file's columns, as in {"word": "Wort", "count": "Anzahl"}.
        `total` is the corpus size, which is needed if the file omits some words.

        Example:
            >>> FrequencyTable.from_file("counts.txt", "de")
        """
        code = language_code(language or "en")
        table = read_table(path, code, total, columns)
        if language and code != table.language:
            raise InputError(f"{path} is a table for {table.language!r}, not {language!r}.")
        return table

    @classmethod
    def from_corpus(
        cls,
        corpus: Corpus,
        language: str = "en",
        min_count: int = 5,
        column: str | None = None,
        num_proc: int | None = None,
        *,
        columns: Columns | None = None,
    ) -> "FrequencyTable":
        """Count texts, a `datasets` dataset, or `Path`s of text files, tables or folders.

        Words seen fewer than `min_count` times are dropped, and so are addresses, keys and the
        like, so that a shared table does not give away a private corpus's strings. `column` is a
        table's text column, as is `columns={"text": …}`. `num_proc` is the number of processes.

        Example:
            >>> FrequencyTable.from_corpus(["The dog saw the cat."], min_count=1)
        """
        column = column or text_column(columns)
        check_positive("min_count", min_count)
        check_positive("num_proc", num_proc)
        language = language_code(language)
        counts = count_words(corpus, language, column, num_proc)
        frequent = (word for word, count in counts.items() if count >= min_count)
        kept = {word: counts[word] for word in word_shaped(frequent)}
        if not kept:
            raise InputError(
                f"No word occurs {min_count} times among the corpus's {counts.total():,} words. "
                "Use more text, or lower the minimum count."
            )
        return cls._counted(kept, language, counts.total())

    def save(self, path: str | Path) -> None:
        """Write the table as Parquet, with its total, floor and licence."""
        with replacing(path) as draft:
            write_parquet(draft, self.counts, asdict(self.origin))

    @property
    def language(self) -> str:
        return self.origin.language

    @property
    def total(self) -> float:
        return self.origin.total

    @property
    def floor(self) -> float:
        """The frequency of an unseen word."""
        return self.origin.floor / self.origin.total

    def __len__(self) -> int:
        return len(self.counts)

    def __contains__(self, text: str) -> bool:
        return self.look_up(text)[1]

    def frequency(self, text: str) -> float:
        """A word's share of the corpus. A phrase has the geometric mean of its words'."""
        return float(2 ** self.look_up(text)[0])

    def look_up(self, text: str) -> tuple[float, bool]:
        """log2 of the frequency of a word or phrase, and whether all of it is in the table."""
        counts = [self._count(spelling(text, self.language))]
        if not counts[0]:
            split = (words(written, self.language) for written in text.split())
            counts = [self._count_of_parts(parts) for parts in split if parts] or counts
        logs = [math.log2(max(count, self.origin.floor)) for count in counts]
        return min(0.0, sum(logs) / len(logs) - math.log2(self.total)), all(counts)

    def most_frequent(self, n: int) -> list[str]:
        """The commonest entries that have a letter and no digit."""
        spelled = (
            w for w in self.counts if any(map(str.isalpha, w)) and not any(map(str.isdigit, w))
        )
        return heapq.nsmallest(n, spelled, key=lambda word: (-self.counts[word], word))

    def _count_of_parts(self, parts: list[str]) -> float:
        """One written word, such as "l'eau", is rarer than its rarest part, as in wordfreq."""
        counts = [self._count(part) or self._count_of_contraction(part) for part in parts]
        joins = len(parts) - 1 if self.language == "zh" else 0
        return _combined(counts) / math.pow(_CHINESE_JOIN, joins)

    def _count_of_contraction(self, word: str) -> float:
        """Corpora split "don't" as "do n't", "don 't", "don' t" or "don t"."""
        head, mark, tail = word.partition("'")
        if not (head and tail):
            return 0.0
        splits = [(head[:-1], head[-1] + mark + tail), (head, mark + tail), (head + mark, tail)]
        for split in [*splits, (head, tail)]:
            if count := _combined([self._count(part) for part in split]):
                return count
        return 0.0

    def _count(self, word: str) -> float:
        if not self.origin.pooled_digits or word.isalpha():
            return self.counts.get(word, 0)
        from wordfreq.numbers import digit_freq, smash_numbers

        count = self.counts.get(smash_numbers(word), 0)
        return count and count * float(digit_freq(word))

    @classmethod
    def _merged(
        cls, entries: Iterable[tuple[str, float]], language: str, total: float | None
    ) -> "FrequencyTable":
        counts: dict[str, float] = defaultdict(int)
        for word, count in entries:
            if count:
                counts[spelling(word.strip(), language)] += count
        if not counts:
            raise InputError("The frequency table has no words with a count above zero.")
        listed = math.fsum(counts.values())
        if total is not None and not listed <= total * (1 + 1e-9) < math.inf:
            raise InputError(f"The total, {total:,}, is less than the counts' sum, {listed:,.0f}.")
        return cls._counted(dict(counts), language, total or listed)

    @classmethod
    def _counted(cls, counts: Mapping[str, float], language: str, total: float) -> "FrequencyTable":
        digest = hashlib.sha256(repr(float(total)).encode())
        for word in sorted(counts):
            digest.update(f"{word}\t{float(counts[word])}\n".encode(errors="replace"))
        name = f"counts-{digest.hexdigest()[:8]}"
        return cls(counts, Origin(name, language, float(total), min(counts.values()) / 2))


def _combined(counts: list[float]) -> float:
    """wordfreq's count for a word in parts: below its rarest part's, and 0 if one is unseen."""
    return 1 / sum(1 / count for count in counts) if all(counts) else 0.0


def load_table(source: object, assumed: str) -> FrequencyTable:
    """The table that a user's `frequencies=` stands for. Bare counts are in `assumed`."""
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


def published_table(source: str | Path, language: str) -> Path:
    """The file of a folder's or a Hub repository's table for `language`, or of its only one."""
    root = Path(source) if Path(source).is_dir() else _downloaded(str(source))
    # A fit's tables are named after their checksums, so equal names are equal tables.
    files = {file.name: file for pattern in _PATTERNS for file in sorted(root.glob(pattern))}
    names = [name for name in files if name.startswith(f"frequencies-{language}-")] or list(files)
    if not names:
        raise InputError(f"{source} has no frequency table: no fit, and no {TABLE_FILE}.")
    if len(names) > 1:
        raise InputError(
            f"{source} has several frequency tables, {', '.join(names)}. Give the language, or "
            "one of the files."
        )
    return files[names[0]]


def _downloaded(repo_id: str) -> Path:
    from huggingface_hub import snapshot_download

    def download(kind: str) -> Path:
        with hub_errors(f"frequency table {repo_id}"), quiet_downloads():
            return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=list(_PATTERNS)))

    try:
        return download("model")
    except FileNotFoundError:
        return download("dataset")


def read_table(
    path: str | Path,
    assumed: str,
    total: float | None = None,
    columns: Columns | None = None,
) -> FrequencyTable:
    """A file's table in the language that it states, or else in the code `assumed`."""
    path = existing_file(path)
    if not is_parquet(path):
        return FrequencyTable._merged(read_counts(path, columns), assumed, total)
    counts, origin = read_parquet(path, Origin, columns)
    if origin is None:
        return FrequencyTable._merged(counts, assumed, total)
    return FrequencyTable(dict(counts), origin)


@cache
def default_table(language: str) -> FrequencyTable:
    """wordfreq's, or where it has none, an empty one in which all words are equally frequent."""
    import wordfreq

    if language in wordfreq.available_languages():
        return _wordfreq(language)
    return FrequencyTable({}, Origin("none", language, 1.0, 2**-14))


@cache
def common_words_table(language: str) -> FrequencyTable:
    """As `default_table`, down to one word in a million, which takes a tenth of the memory."""
    import wordfreq

    is_known = language in wordfreq.available_languages("small")
    return _wordfreq(language, "small") if is_known else default_table(language)


@cache
def _wordfreq(language: str, wordlist: str = "best") -> FrequencyTable:
    import wordfreq

    if language not in (known := wordfreq.available_languages()):
        raise InputError(
            f"wordfreq has no table for {language!r}. Count your own with `cosdisc count`, "
            f"or choose from: {', '.join(sorted(known))}."
        )
    shares = wordfreq.get_frequency_dict(language, wordlist)
    name = f"wordfreq-{version('wordfreq')}" + ("" if wordlist == "best" else f"-{wordlist}")
    origin = Origin(
        name, language, 1.0, min(shares.values()), True, "CC BY-SA 4.0", WORDFREQ_CREDITS
    )
    return FrequencyTable(shares, origin)
