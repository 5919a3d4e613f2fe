"""Opening a corpus by its name, and seeded samples of its passages and its words' uses."""

import hashlib
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import regex

from hf_cosdisc.data.uses import USE_ROLES, UsesFiles
from hf_cosdisc.errors import InputError, LeftOut
from hf_cosdisc.frequency.corpus import (
    CorpusFiles,
    is_dataset,
    is_table,
    located_texts,
    text_column,
    texts,
)
from hf_cosdisc.frequency.words import clean, spelling, word_spans
from hf_cosdisc.inputs.lemmas import WordFinder, plain_text
from hf_cosdisc.inputs.targets import CLOSE, OPEN, Use, check_text
from hf_cosdisc.io.columns import Columns, Role, Roles
from hf_cosdisc.io.hub import is_hub_id, split_configuration
from hf_cosdisc.io.tables import Table
from hf_cosdisc.io.terminal import no_bars_in_logs

MAX_SCANNED = 1_000_000
_LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]*")  # Vowel signs are marks, not letters.
_PASSAGE_CHARACTERS = 400
_PASSAGE = re.compile(r"\S.{100,399}[.!?。](?=\s|$)|\S.{0,399}(?=\s|$)|\S{1,400}", re.DOTALL)


def open_corpus(
    sources: Sequence[str], columns: Columns | None = None, split: str = "train"
) -> Any:
    """Text files, folders of them, tables with a text column, or one Hub id (`id:configuration`).

    The result is a corpus as the frequency tables take it, and can be read more than once.
    """
    column = text_column(columns)
    hub_id, name = split_configuration(sources[0])
    if len(sources) == 1 and "/" in hub_id and is_hub_id(hub_id):
        from hf_cosdisc.data.pairs import from_hub

        return _narrowed(from_hub(hub_id, name=name or None, split=split, streaming=True), column)
    if len(sources) == 1 and Path(sources[0], "state.json").exists():
        from datasets import load_from_disk

        with no_bars_in_logs("datasets"):
            return _narrowed(load_from_disk(sources[0]), column)
    return CorpusFiles.of(list(map(Path, sources)), column)


def _narrowed(dataset: Any, column: str | None) -> Any:
    if column and column not in (dataset.column_names or [column]):
        names = ", ".join(dataset.column_names)
        raise InputError(f"The corpus has no column {column!r}. It has: {names}.")
    return dataset.select_columns([column]) if column else dataset


def dated_tables(
    sources: Sequence[Any], columns: Columns | None, is_binned: bool, left_out: LeftOut
) -> UsesFiles:
    """Tables with a period or date in each row: files, folders, Hub ids, or tables in memory.

    A table that has both is read by its dates if they are to be binned.
    """
    dates, periods = "date|year", "grouping|period"
    names, synonyms = (dates, periods) if is_binned else (periods, dates)
    roles = {"word": Role("lemma", "word"), "period": Role(names, synonyms, required=True)}
    roles["text"] = replace(USE_ROLES["text"], synonyms="content")
    tables: list[Path | Table] = []
    for source in (open_period(given, None) for given in sources):
        if isinstance(source, CorpusFiles):
            left_out.merge(source.left_out)
        if isinstance(source, UsesFiles | CorpusFiles):
            tables += source.paths
        else:
            tables.append(Table.in_memory(source))
    for table in tables:
        if isinstance(table, Path) and not is_table(table):
            raise InputError(
                f"{table} is plain text. Give a corpus for each of two or more periods, with no "
                "bin width; or a table with the columns text, and date, year or period."
            )
    return UsesFiles(tables, Roles(USE_ROLES | roles, columns))


def open_period(source: Any, columns: Columns | None) -> Any:
    """Files of uses, or else a corpus. A string names one, and what is in memory stays as it is."""
    if files := UsesFiles.of(source, columns):
        return files
    if isinstance(source, str):
        return open_corpus([source], columns)
    return CorpusFiles.of(source, text_column(columns)) or source


def passages(corpus: Any, column: str | None = None) -> Iterator[str]:
    """The corpus's texts, with long ones cut into a few sentences at a time."""
    return (passage for text in texts(corpus, column) for passage in _cut(text))


def _cut(text: str) -> list[str]:
    text = clean(text.replace(OPEN, "").replace(CLOSE, ""))
    return _PASSAGE.findall(text) if len(text) > _PASSAGE_CHARACTERS else [text]


def sample_passages(corpus: Any, size: int, seed: int) -> list[str]:
    """Up to `size` distinct passages, the same whatever the corpus's order or form.

    A list or Dataset of over a million texts is thinned at random first; of a stream or a file,
    the first five million passages are read.
    """
    indexed = isinstance(corpus, list | tuple) or (is_dataset(corpus) and hasattr(corpus, "select"))
    if indexed and len(corpus) > MAX_SCANNED and not CorpusFiles.of(corpus):
        rows = sorted(random.Random(seed).sample(range(len(corpus)), MAX_SCANNED // 10))
        corpus = corpus.select(rows) if is_dataset(corpus) else [corpus[row] for row in rows]
    kept = Reservoir(size, seed)
    for passage in islice(passages(corpus), 5 * MAX_SCANNED):
        kept.offer(passage, passage)
    return [check_text(passage) for passage in kept.items()]


def word_uses(texts: Iterable[str], language: str, cap: int, seed: int) -> dict[str, list[Use]]:
    """Every word of `texts`, as a table spells it, with a use from each of up to `cap` texts."""
    kept: dict[str, Reservoir] = defaultdict(lambda: Reservoir(cap, seed))
    for text in texts:
        for start, end in word_spans(text, language):
            if _LETTERS.fullmatch(word := spelling(text[start:end], language)):
                kept[word].offer(text, Use(text, ((start, end),), language))
    return {word: kept[word].items() for word in sorted(kept)}


def plain_passages(corpus: Any, column: str | None = None) -> Iterator[str]:
    """A corpus's passages, without the typography that differs between editions."""
    return (plain_text(passage)[0] for passage in passages(corpus, column))


def search_corpus(
    corpus: Any,
    finder: WordFinder,
    cap: int,
    seed: int,
    column: str | None = None,
    name: str = "the corpus",
) -> tuple[dict[str, list[Use]], LeftOut]:
    """A uniform sample of up to `cap` uses of each word, and the files and forms left out."""
    search, files = WordSearch(finder, cap, seed), CorpusFiles.of(corpus, column)
    for text, where in located_texts(files or corpus, column):
        search.read(text, where)
    left_out = LeftOut()
    left_out.merge(files.left_out if files else {})
    left_out.merge(search.left_out(name))
    return search.uses(), left_out


class WordSearch:
    """Keeps a uniform sample of up to `cap` uses of each word, from the texts that it reads."""

    def __init__(self, finder: WordFinder, cap: int, seed: int) -> None:
        self._finder, self._copies = finder, CopyKeys()
        self._kept: dict[str, Reservoir] = defaultdict(lambda: Reservoir(cap, seed))
        self._doubtful: Counter[tuple[str, str, str]] = Counter()

    def read(self, text: str, where: str) -> None:
        for passage in _cut(text):
            self._search(plain_text(passage)[0], where)

    def _search(self, text: str, where: str) -> None:
        places = self._finder.find(text)
        key = self._copies.key(text) if places else ""
        for word, spans in places.items():
            for n, span in enumerate(spans):
                if self._finder.may_doubt and (doubt := self._finder.doubt(text, span, word)):
                    self._doubtful[word, *doubt] += 1
                else:
                    self._kept[word].offer(f"{key}\n{n}" if n else key, (text, span, where))

    def uses(self) -> dict[str, list[Use]]:
        language = self._finder.language
        return {
            word: [Use(text, (span,), language, where) for text, span, where in sample.items()]
            for word, sample in self._kept.items()
        }

    def left_out(self, name: str) -> LeftOut:
        """The forms that may be other words. `name` says what was read."""
        left_out = LeftOut()
        for (word, reason, written), count in self._doubtful.most_common():
            left_out.add(reason, f"{written} for {word} ({count:,} in {name})")
        return left_out


class CopyKeys:
    """Gives each copy of a text a key of its own, so that a Reservoir samples all of them.

    The keys do not depend on the texts' order, until there are too many to remember.
    """

    def __init__(self) -> None:
        self._copies: Counter[int] = Counter()
        self._round = 0

    def key(self, text: str) -> str:
        if len(self._copies) == MAX_SCANNED:
            self._copies, self._round = Counter(), self._round + 1
        earlier = self._copies[hash(text)]
        self._copies[hash(text)] += 1
        return f"{text}\0{self._round}:{earlier}" if earlier or self._round else text


class Reservoir:
    """Keeps the items whose keys hash lowest: a uniform sample of the distinct keys.

    Reservoirs with one seed favour the same keys, so different words tend to share their texts,
    and fewer texts need to be run.
    """

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._items: dict[int, Any] = {}
        self._limit = math.inf  # No key that hashes this high can get in any more.

    def offer(self, key: str, item: Any) -> None:
        rank = _rank(self._seed, key)
        if rank < self._limit:
            self._items.setdefault(rank, item)
            if len(self._items) > 2 * self._size:
                ranks = sorted(self._items)
                self._items = {kept: self._items[kept] for kept in ranks[: self._size]}
                self._limit = ranks[self._size]

    def items(self) -> list[Any]:
        return [self._items[rank] for rank in sorted(self._items)[: self._size]]


@lru_cache(maxsize=16)  # All the words of a text offer the same key, one after another.
def _rank(seed: int, key: str) -> int:
    data = f"{seed}:{key}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
