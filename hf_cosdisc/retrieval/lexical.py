"""Matching a query's words in documents by their stems and their input embeddings."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import regex
import Stemmer

from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import INVISIBLE, clean
from hf_cosdisc.retrieval.embeddings import InputEmbeddings

# BM25's k1 and b. A fixed length stands in for the collection's mean, which is not known.
_SATURATION, _LENGTH_SHARE, _USUAL_LENGTH = 1.2, 0.75, 100
_LOWEST_FREQUENCY = 1e-6

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_UNSPACED_RUN = regex.compile(f"[{_UNSPACED}]+")
_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1)
_CONTROL = re.compile(f"[{INVISIBLE}]")
_ASCII_WORDS = str.maketrans(
    {chr(n): chr(n).lower() if chr(n).isalnum() else " " for n in range(128)}
)


def split_words(text: str) -> list[str]:
    """A text's words, in lower case. A script without spaces gives characters and their pairs."""
    if text.isascii() and not _CONTROL.search(text):  # The same as below, but much faster.
        return text.translate(_ASCII_WORDS).split()
    text = unicodedata.normalize("NFKC", clean(text)).lower()
    words: list[str] = _WORD.findall(text)
    for run in _UNSPACED_RUN.findall(text):
        words += [*run, *map(str.__add__, run, run[1:])]
    return words


@dataclass(frozen=True, eq=False)
class WordMatches:
    """How each of a query's distinct words matches each document.

    Attributes:
        weights: (words,) surprisals, which add up to 1.
        similarities: (words, documents) squared cosines with the document's nearest word, or 1
            where the document has the word's stem.
        counts: (words, documents) how often the document has the word's stem.
        lengths: (documents,) in words.
    """

    words: list[str]
    weights: np.ndarray
    similarities: np.ndarray
    counts: np.ndarray
    lengths: np.ndarray

    def scores(self, embeddings: float, stems: float) -> np.ndarray:
        """(words, documents) what each word adds to each score, given the two terms' weights."""
        length_factor = 1 - _LENGTH_SHARE + _LENGTH_SHARE * self.lengths / _USUAL_LENGTH
        saturated = self.counts / (self.counts + _SATURATION * length_factor)
        matches = embeddings * self.similarities + stems * saturated
        return np.asarray(self.weights[:, None] * matches)


def match_words(
    query: str, documents: Sequence[str], embeddings: InputEmbeddings, table: FrequencyTable
) -> WordMatches:
    """Match one query against several documents, in the table's language."""
    query_words = list(dict.fromkeys(split_words(query)))
    surprisals = np.array([_surprisal(word, table) for word in query_words])
    texts = [split_words(document) for document in documents]
    lengths = np.array([len(words) for words in texts])
    # Each distinct word is compared once. `tokens` numbers the documents' words, end to end.
    vocabulary = list(dict.fromkeys(chain(query_words, *texts)))
    numbers = dict(zip(vocabulary, range(len(vocabulary)), strict=True))
    tokens = np.fromiter(map(numbers.__getitem__, chain(*texts)), np.intp, lengths.sum())
    cosines, same_stem = compare_words(vocabulary, len(query_words), embeddings, table.language)
    nearest, counts = np.zeros((2, len(query_words), len(documents)), np.float32)
    starts, has_words = (lengths.cumsum() - lengths)[lengths > 0], lengths > 0
    for word in range(len(query_words)):
        nearest[word, has_words] = np.maximum.reduceat(cosines[word][tokens], starts)
        counts[word, has_words] = np.add.reduceat(same_stem[word][tokens], starts, dtype=int)
    weights = surprisals / (surprisals.sum() or 1)
    return WordMatches(query_words, weights, nearest.clip(0, 1) ** 2, counts, lengths)


def compare_words(
    words: list[str], first: int, embeddings: InputEmbeddings, language: str
) -> tuple[np.ndarray, np.ndarray]:
    """The cosines of the `first` words with all of them, and whether their stems are the same.

    Words with one stem have a cosine of 1.
    """
    vectors = embeddings.vectors(words)
    hashes = np.fromiter(map(hash, stems(words, language)), np.int64, len(words))
    same_stem = hashes[:first, None] == hashes
    return np.where(same_stem, 1, vectors[:first] @ vectors.T), same_stem


def stems(words: list[str], language: str) -> list[str]:
    try:
        stemmer = Stemmer.Stemmer({"nb": "no"}.get(language, language), 0)
    except KeyError:  # Snowball lacks the language, so its words match as they are written.
        return words
    return list(stemmer.stemWords(words))


def _surprisal(word: str, table: FrequencyTable) -> float:
    return -math.log(max(table.frequency(word), _LOWEST_FREQUENCY))
