"""Matching a query's words in documents, by input embeddings, stems and phrases; and showing it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np
import regex
import Stemmer

from hf_cosdisc.formula.parameters import Reranking
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import INVISIBLE, clean
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.retrieval.embeddings import InputEmbeddings, has_digit

# BM25's k1 and b. A fixed length stands in for the collection's mean, which is not known.
_SATURATION, _LENGTH_SHARE, _USUAL_LENGTH = 1.2, 0.75, 100
# A word weighs its idf among sentences of this many words, as its frequency predicts that.
_SENTENCE_LENGTH, _LOWEST_IDF = 20, 0.1
# Rarer words count as this frequent, except for codes such as "e1042".
_LOWEST_FREQUENCY, _CODE_FREQUENCY = 1e-6, 1e-12
# Past this many words, matches by chance are discounted. A word is taken to turn up by chance 30
# times as often as the table says, since a collection keeps to its own topics.
_LONG, _CHANCE_FACTOR = 400, 30

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_UNSPACED_RUN = regex.compile(f"[{_UNSPACED}]+")
_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1)
_CONTROL = re.compile(f"[{INVISIBLE}]")
_ASCII_WORDS = {n: chr(n).lower() if chr(n).isalnum() else " " for n in range(128)}
_LEAST_SIMILARITY_SHOWN = 0.4


def split_words(text: str) -> list[str]:
    """A text's words, in lower case. A script without spaces gives characters and their pairs."""
    if text.isascii() and not _CONTROL.search(text):  # The same as below, but much faster.
        return text.translate(_ASCII_WORDS).split()
    text = unicodedata.normalize("NFKC", clean(text)).lower()
    words: list[str] = _WORD.findall(text)
    for run in _UNSPACED_RUN.findall(text):
        words += [*run, *map(str.__add__, run, run[1:])]
    return words


def stems(words: list[str], language: str) -> list[str]:
    """Snowball's stems, or the words themselves in a language that it lacks."""
    try:
        stemmer = Stemmer.Stemmer({"nb": "no"}.get(language, language), 0)
    except KeyError:
        return words
    return list(stemmer.stemWords(words))


@dataclass(frozen=True, eq=False)
class WordMatches:
    """How each of a query's distinct words matches each document.

    Attributes:
        weights: (words,) shares of the query, which are greater for rarer words.
        counts: (words, documents) how often the document has the word's stem.
        terms: (3, words, documents) from 0 to 1: the cosine with the document's nearest word,
            the saturated count, and whether the word is beside its neighbour in the query.
    """

    words: list[str]
    weights: np.ndarray
    counts: np.ndarray
    terms: np.ndarray

    def scores(self, balance: Sequence[float]) -> np.ndarray:
        """(words, documents) what each word adds to each score, given the three terms' weights."""
        return np.asarray(np.einsum("t,w,twd->wd", balance, self.weights, self.terms))


def match_words(
    query: str, documents: Sequence[str], embeddings: InputEmbeddings, table: FrequencyTable
) -> WordMatches:
    """Match one query against several documents, in the table's language."""
    query_text, texts = split_words(query), list(map(split_words, documents))
    words, lengths = list(dict.fromkeys(query_text)), np.array(list(map(len, texts)))
    # Each distinct word is looked at once. `tokens` numbers the documents' words, end to end.
    vocabulary = list(dict.fromkeys(chain(words, *texts)))
    numbers = dict(zip(vocabulary, range(len(vocabulary)), strict=True))
    tokens = np.fromiter(map(numbers.__getitem__, chain(*texts)), int, lengths.sum())

    nearest, has_words = np.zeros((len(words), len(texts))), lengths > 0
    starts = (lengths.cumsum() - lengths)[has_words]
    for word, cosines in enumerate(embeddings.cosines(words, vocabulary)):
        nearest[word, has_words] = np.maximum.reduceat(cosines[tokens], starts).clip(0, 1)

    stem_numbers = _number_stems(stems(vocabulary, table.language), len(words))
    query_stems = stem_numbers[[numbers[word] for word in query_text]]
    by_stem = _count_stems(query_stems, stem_numbers[tokens], lengths, len(words))
    counts, in_phrase = by_stem[:, stem_numbers[: len(words)]]
    saturated = bm25_saturation(counts, lengths, _USUAL_LENGTH)

    # A long text has a near word for any word, and the common words themselves, by chance.
    frequencies = np.array([_frequency(word, table) for word in words])
    nearest = np.where(counts, 1, nearest * long_text_factor(lengths))
    not_by_chance = np.exp(-_CHANCE_FACTOR * np.outer(frequencies, (lengths - _LONG).clip(0)))
    terms = np.stack([nearest, saturated, in_phrase > 0]) * not_by_chance
    idf = -np.log(_SENTENCE_LENGTH * frequencies).clip(max=-_LOWEST_IDF)
    return WordMatches(words, idf / (idf.sum() or 1), counts, terms)


def bm25_saturation(counts: np.ndarray, lengths: np.ndarray, usual_length: float) -> np.ndarray:
    """A term's counts, scaled towards 1 as BM25 does: more slowly in a longer document."""
    length_factor = 1 - _LENGTH_SHARE + _LENGTH_SHARE * lengths / usual_length
    return np.asarray(counts / (counts + _SATURATION * length_factor))


def long_text_factor(lengths: np.ndarray) -> np.ndarray:
    """What a near match keeps in texts of so many words: 1, and less in a long one."""
    return np.asarray(_LONG / lengths.clip(_LONG))


def _number_stems(all_stems: list[str], in_query: int) -> np.ndarray:
    """Each stem's place among the first `in_query`, or -1 if it is not among them."""
    places = dict(zip(all_stems, range(in_query), strict=False))
    return np.array([places.get(stem, -1) for stem in all_stems], int)


def _count_stems(
    query: np.ndarray, tokens: np.ndarray, lengths: np.ndarray, size: int
) -> np.ndarray:
    """(2, size, documents): how often each stem occurs, and how often in a pair of the query's.

    `query` and `tokens` are the stems' numbers in order, and `tokens` has -1 for other stems.
    """
    places = np.flatnonzero(tokens >= 0)
    hits, documents = tokens[places], np.searchsorted(lengths.cumsum(), places, "right")
    are_adjacent = (np.diff(places) == 1) & (np.diff(documents) == 0)
    is_query_pair = np.isin(hits[:-1] * size + hits[1:], query[:-1] * size + query[1:])
    firsts = np.flatnonzero(are_adjacent & is_query_pair)
    paired, counts = np.concatenate([firsts, firsts + 1]), np.zeros((2, size, len(lengths)), int)
    np.add.at(counts[0], (hits, documents), 1)
    np.add.at(counts[1], (hits[paired], documents[paired]), 1)
    return counts


def _frequency(word: str, table: FrequencyTable) -> float:
    log_frequency, is_listed = table.look_up(word)
    is_rare = not is_listed or 2**log_frequency < _LOWEST_FREQUENCY
    if is_rare and has_digit(word) and len(word) > 3:
        return _CODE_FREQUENCY
    return float(max(2**log_frequency, _LOWEST_FREQUENCY))


@dataclass(frozen=True)
class QueryWord:
    """A word of the query, the document's word that is most like it, and what that adds.

    `match` is "" if no word is much like it. `count` is how often the document has the word's stem.
    """

    word: str
    match: str
    count: int
    weight: float
    score: float


@dataclass(frozen=True, repr=False)
class RankingExplanation:
    """`score` is the sum of `similarity`, the words' scores and `contextual`. Print it."""

    score: float
    similarity: float
    words: list[QueryWord]
    contextual: float

    def to_dict(self) -> dict[str, Any]:
        """The same fields, in JSON's types."""
        return asdict(self)

    @for_stdout
    def __repr__(self) -> str:
        rows = [["query word", "best match", "times", "weight", "adds"]]
        for word in self.words:
            figures = str(word.count), f"{word.weight:.2f}", f"{word.score:.3f}"
            rows.append([word.word, word.match, *figures])
        terms = f"similarity {self.similarity:.3f} + words {sum(w.score for w in self.words):.3f}"
        contextual = f" + contextual {self.contextual:.3f}" if self.contextual else ""
        return f"{text_table(rows)}\n{terms}{contextual} = {self.score:.3f}"


def explain_words(
    query: str,
    document: str,
    embeddings: InputEmbeddings,
    table: FrequencyTable,
    settings: Reranking,
) -> list[QueryWord]:
    """Each distinct word of the query, in order."""
    matches = match_words(query, [document], embeddings, table)
    scores = matches.scores(settings.word_weights)[:, 0]
    # Matching the document's words as if each were a document shows which of them was nearest.
    candidates = ["", *dict.fromkeys(split_words(document))]
    similarities = match_words(query, candidates, embeddings, table).terms[0]
    similarities[:, 0] = _LEAST_SIMILARITY_SHOWN
    nearest = [candidates[number] for number in similarities.argmax(1)]
    counts = matches.counts[:, 0].astype(int)
    columns = matches.words, nearest, counts.tolist(), matches.weights.tolist(), scores.tolist()
    return [QueryWord(*row) for row in zip(*columns, strict=True)]
