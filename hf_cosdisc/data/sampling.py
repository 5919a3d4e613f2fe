"""Seeded samples of a corpus, and of its words' uses."""

import hashlib
import heapq
import random
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import regex

from hf_cosdisc.encoding.inflection import Forms
from hf_cosdisc.encoding.targets import CLOSE, OPEN, Use, check_text
from hf_cosdisc.frequency.cleaning import clean
from hf_cosdisc.frequency.corpus import CorpusFiles, is_dataset, texts
from hf_cosdisc.frequency.words import spelling, word_spans

MAX_SCANNED = 1_000_000
_LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]*")  # Vowel signs are marks, not letters.
_PASSAGE_CHARACTERS = 400
_PASSAGE = re.compile(r"\S.{100,399}[.!?。](?=\s|$)|\S.{0,399}(?=\s|$)|\S{1,400}", re.DOTALL)


def passages(corpus: Any) -> Iterator[str]:
    """The corpus's texts, with long ones cut into a few sentences at a time."""
    for text in texts(corpus):
        text = clean(text.replace(OPEN, "").replace(CLOSE, ""))
        yield from _PASSAGE.findall(text) if len(text) > _PASSAGE_CHARACTERS else [text]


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


def word_uses(
    texts: Iterable[str], language: str, cap: int, seed: int, only: Collection[str] | None = None
) -> dict[str, list[Use]]:
    """Up to `cap` uses of each word, each from another text. Words are spelled as in a table."""

    def named(written: str) -> list[str]:
        word = spelling(written, language)
        return [word] if (word in only if only is not None else _LETTERS.fullmatch(word)) else []

    return _sampled_uses(texts, language, cap, seed, only or (), named)


def uses_of_forms(
    texts: Iterable[str], language: str, cap: int, seed: int, words: Collection[str]
) -> dict[str, list[Use]]:
    """As `word_uses`, of `words` as they are given, in any of their inflected forms."""
    return _sampled_uses(
        texts, language, cap, seed, words, lru_cache(200_000)(Forms(words, language))
    )


def _sampled_uses(
    texts: Iterable[str],
    language: str,
    cap: int,
    seed: int,
    phrases: Collection[str],
    named: Callable[[str], list[str]],
) -> dict[str, list[Use]]:
    """`named` gives the words that a stretch of text is a use of."""
    kept: dict[str, Reservoir] = defaultdict(lambda: Reservoir(cap, seed))
    longest = max((len(list(word_spans(word, language))) for word in phrases), default=1)
    for text in texts:
        spans = list(word_spans(text, language))
        for n, (start, _) in enumerate(spans):
            for _, end in spans[n : n + longest]:
                for word in named(text[start:end]):
                    kept[word].offer(text, (text, start, end))
    return {
        word: [Use(text, ((start, end),), language) for text, start, end in kept[word].items()]
        for word in sorted(kept)
    }


class Reservoir:
    """Keeps the items whose keys hash lowest: a uniform sample of the distinct keys.

    Reservoirs with one seed favour the same keys, so different words tend to share their texts,
    and fewer texts need to be run.
    """

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._salt = size, f"{seed}:"
        self._heap: list[int] = []
        self._items: dict[int, Any] = {}

    def offer(self, key: str, item: Any) -> None:
        data = (self._salt + key).encode(errors="replace")
        rank = -int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
        full = len(self._heap) == self._size
        if (full and rank < self._heap[0]) or rank in self._items:
            return
        self._items[rank] = item
        heapq.heappush(self._heap, rank)
        if full:
            del self._items[heapq.heappop(self._heap)]

    def items(self) -> list[Any]:
        return [self._items[rank] for rank in sorted(self._items, reverse=True)]
