"""Matching a query's words in documents, by input embeddings, stems and phrases.

The word vectors come from the model's input embedding table, so nothing here needs a forward pass.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any, cast

import numpy as np
import regex
import Stemmer
import torch
from scipy.sparse import csr_array
from torch import Tensor

from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.parameters import Reranking
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import INVISIBLE, clean
from hf_cosdisc.inputs.batch import BLANK_TOKENS
from hf_cosdisc.io.terminal import for_stdout, text_table

_ROWS_AT_ONCE, _WORDS_AT_ONCE = 1024, 256
_REMEMBERED_WORDS, _LONGEST_WORD = 20_000, 40
_CHARACTERS_TO_JUDGE = 200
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


class InputEmbeddings:
    """A word's vector is the mean of its tokens' rows, less the mean row of the table."""

    def __init__(self, table: Tensor, tokenizer: Any) -> None:
        """`tokenizer` is a `tokenizers.Tokenizer`. Neither it nor the table is copied."""
        self.table, self.tokenizer = table, tokenizer
        sums = [rows.detach().float().sum(0).cpu() for rows in table.split(_ROWS_AT_ONCE)]
        self._centre = torch.stack(sums).sum(0).numpy() / len(table)
        # The parts are used directly, since the whole pads and truncates as it was last told to.
        self._normalizer, self._pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
        self._vocabulary = tokenizer.model
        added = tokenizer.get_added_tokens_decoder()
        self._unknown = {number for number, token in added.items() if token.special}
        self._unknown.add(tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", "") or ""))
        initials = (token.value[0] for token in self._tokens("a"))
        self._space = next((initial for initial in initials if initial in BLANK_TOKENS), "")
        self._token_ids: dict[str, tuple[int, ...]] = {}

    @classmethod
    def of(cls, module: Any) -> "InputEmbeddings":
        """Those of the first module of a SentenceTransformer."""
        if isinstance(getattr(module, "embedding", None), torch.nn.EmbeddingBag):
            return cls(module.embedding.weight, module.tokenizer)
        if not hasattr(module, "auto_model") or not hasattr(module.tokenizer, "backend_tokenizer"):
            raise InputError(
                f"This model starts with {type(module).__name__}. The reranker needs a Transformer "
                "with a fast tokenizer, or a StaticEmbedding."
            )
        read = {"torch": _torch_table, "onnx": _onnx_table, "openvino": _openvino_table}
        return cls(read[module.backend](module.auto_model), module.tokenizer.backend_tokenizer)

    def cosines(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        """(first, second) words' cosines. A word that can only match as it is written has 0."""
        vectors, starts = self._vectors(first), range(0, len(second) or 1, _WORDS_AT_ONCE)
        blocks = [vectors @ self._vectors(second[n : n + _WORDS_AT_ONCE]).T for n in starts]
        return np.concatenate(blocks, 1)

    def _vectors(self, words: Sequence[str]) -> np.ndarray:
        """(words, width) unit vectors. torch is avoided, as its threads hang in a forked worker."""
        remembered = self._token_ids.get
        token_ids = [remembered(word) or self._look_up(word) for word in words]
        rows = self._rows(np.fromiter(chain.from_iterable(token_ids), np.int64))
        rows -= self._centre
        bounds = np.cumsum([0, *map(len, token_ids)])
        tokens_of_words = np.ones(len(rows), np.float32), np.arange(len(rows)), bounds
        sums: np.ndarray = csr_array(tokens_of_words, (len(words), len(rows))) @ rows
        sums /= np.sqrt(np.einsum("ij,ij->i", sums, sums)).clip(1e-12)[:, None]
        return sums

    def _rows(self, ids: np.ndarray) -> np.ndarray:
        table = self.table.detach()
        if table.device.type == "cpu" and table.dtype != torch.bfloat16:
            return np.asarray(table.numpy()[ids], np.float32)
        return table.index_select(0, torch.from_numpy(ids).to(table.device)).cpu().float().numpy()

    def is_unreadable(self, text: str) -> bool:
        """Whether half of the text's first tokens, punctuation aside, are unknown to the model."""
        tokens = self._tokens(text[:_CHARACTERS_TO_JUDGE])
        unknown = sum(token.id in self._unknown for token in tokens)
        known = sum(token.id not in self._unknown and _has_letter(token.value) for token in tokens)
        return unknown >= max(known, 1)

    def _look_up(self, word: str) -> tuple[int, ...]:
        """Numbers and codes get no tokens, since "E1042" and "E4210" would look alike."""
        if len(word) > _LONGEST_WORD or has_digit(word):
            return ()
        if (whole := self._vocabulary.token_to_id(self._space + word)) is not None:
            ids: tuple[int, ...] = (whole,)
        else:
            ids = tuple(token.id for token in self._tokens(word) if token.value not in BLANK_TOKENS)
        if not self._unknown.isdisjoint(ids):
            return ()
        if len(self._token_ids) >= _REMEMBERED_WORDS:
            self._token_ids.clear()
        self._token_ids[word] = ids
        return ids

    def _tokens(self, text: str) -> list[Any]:
        """The tokens that `text` has after a space."""
        text = self._normalizer.normalize_str(f" {text}") if self._normalizer else f" {text}"
        parts = self._pre_tokenizer.pre_tokenize_str(text) if self._pre_tokenizer else [(text, 0)]
        return [token for part, _ in parts for token in self._vocabulary.tokenize(part)]


def has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))


def _has_letter(token: str) -> bool:
    return any(map(str.isalnum, token))


def _torch_table(model: Any) -> Tensor:
    layer = model.get_input_embeddings()
    if not layer.weight.is_meta:
        return cast(Tensor, layer.weight)
    with torch.no_grad():  # An offloaded layer has its weights only while it runs.
        return cast(Tensor, layer(torch.arange(len(layer.weight))).cpu())


def _onnx_table(model: Any) -> Tensor:
    """A quantised table is read as it is: centring and normalising undo its offset and scale."""
    import onnx

    for weights in onnx.load(model.path).graph.initializer:
        if len(weights.dims) == 2 and weights.dims[0] == model.config.vocab_size:
            return torch.from_numpy(onnx.numpy_helper.to_array(weights).astype(np.float16))
    raise InputError(f"{model.path} has no embedding table of {model.config.vocab_size:,} rows.")


def _openvino_table(model: Any) -> Tensor:
    """The graph computes what its look-up reads from, which undoes any compression."""
    import openvino

    for node in model.model.get_ordered_ops():
        if node.get_type_name() == "Gather":
            table = node.input_value(0)
            shape = table.get_partial_shape()
            if shape.is_static and list(shape.to_shape())[:1] == [model.config.vocab_size]:
                exact = {"INFERENCE_PRECISION_HINT": "f32"}
                compiled = openvino.compile_model(openvino.Model([table], []), "CPU", exact)
                return torch.from_numpy(compiled()[0].astype(np.float16))
    raise InputError(f"The model has no embedding table of {model.config.vocab_size:,} rows.")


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
