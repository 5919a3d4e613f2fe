"""One model on one collection: its best 50 for each query, and every way to rerank them."""

import itertools
from functools import cache, lru_cache

import bm25s
import numpy as np
import Stemmer
import torch
from scipy.stats import zscore
from sentence_transformers import SentenceTransformer
from wordfreq import tokenize

from evaluation import public_data as data
from evaluation.cached import remembered
from evaluation.retrieval.collections import Collection, collections
from hf_cosdisc import Reranker
from hf_cosdisc.fits.automatic import unrelated_sentences
from hf_cosdisc.formula.matching import match_query
from hf_cosdisc.frequency.table import common_words_table
from hf_cosdisc.io.parts import parts
from hf_cosdisc.retrieval.contextual import ContextualMatcher, encode
from hf_cosdisc.retrieval.lexical import long_text_factor, match_words, split_words
from hf_cosdisc.retrieval.retriever import DocumentCache
from hf_cosdisc.retrieval.setup import Balance, Scale

MODELS = (data.MINILM, data.E5, data.MPNET, data.MULTILINGUAL_MINILM)
CANDIDATES = 50
# To save time, the models other than MiniLM search this many documents of the two largest.
THINNED = {"SciFact": 700, "CoSQA": 1200}

_SHARES = (0.0, 0.1, 0.2, 0.3, 0.45), (0.1, 0.2, 0.3, 0.45), (0.0, 0.05, 0.1)
WORD_BALANCES = [Balance(*each) for each in itertools.product(*_SHARES, [0.0], (0, 1, 2))]
CONTEXTUAL_BALANCES = [
    Balance(*each) for each in itertools.product(*_SHARES, (0.15, 0.3), (0, 1, 2))
]
BM25_WEIGHTS = (0.05, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0)


@lru_cache(1)
def _encoder(name: str, dtype: str) -> SentenceTransformer:
    """E5's card asks for these prompts, and its files do not hold them."""
    prompts = {"query": "query: ", "document": "passage: "} if name == data.E5 else None
    return SentenceTransformer(name, prompts=prompts, model_kwargs={"dtype": dtype})


def reranker_for(name: str, language: str = "en", dtype: str = "float32", **options) -> Reranker:
    return Reranker(_encoder(name, dtype), language=language, **options)


class Run:
    """Each query's nDCG@10 under every system and setting.

    Attributes:
        candidates, cosines: (queries, candidates) the documents' numbers, and their cosines.
        alone, contextual_only: (queries,) for the model alone, and with contextual matching only,
            weighted as in rerankers of format 2.
        reranked, hybrids: The same for each balance, and for each weight of BM25.
    """

    def __init__(self, name: str, collection: Collection) -> None:
        self.name, self.collection = name, collection
        key = "reranking", name, collection.name, len(collection.corpus), CANDIDATES
        first_stage = remembered(key, lambda: search(name, collection))
        self.candidates = _best(first_stage["cosines"])
        self.cosines = np.take_along_axis(first_stage["cosines"], self.candidates, 1)
        self.alone = collection.ndcg(self.candidates)

        levels = remembered((*key[:2], collection.language), lambda: _levels(name, collection))
        in_context = first_stage["matching"] / (1 - levels["matching"])
        self.contextual_only = self.ndcg(self.cosines + (1 - levels["cosine"]) * in_context)
        word_terms, self.scale = self._word_terms()
        lengths = np.array([len(split_words(text)) for text in collection.corpus.values()])
        above_chance = in_context - levels["matching"] / (1 - levels["matching"])
        discounted = in_context - above_chance * (1 - long_text_factor(lengths[self.candidates]))
        self.terms = np.concatenate([word_terms, discounted[None]])
        self.reranked = {
            balance: self.ndcg(self.scores(balance))
            for balance in WORD_BALANCES + CONTEXTUAL_BALANCES
        }
        dense, lexical = (
            zscore(first_stage["cosines"], 1),
            np.nan_to_num(zscore(bm25(collection), 1)),
        )
        self.hybrids = {
            weight: collection.ndcg(_best(dense + weight * lexical)) for weight in BM25_WEIGHTS
        }

    @property
    def family(self) -> str:
        """The languages of XQuAD, and of COVID-FAQ, are left out together."""
        return self.collection.name.split()[0]

    def scores(self, balance: Balance) -> np.ndarray:
        """(queries, candidates)."""
        return self.cosines + np.tensordot(self.scale.weights(balance), self.terms, 1)

    def ndcg(self, scores: np.ndarray, rows=slice(None)) -> np.ndarray:
        """Of the queries in `rows`, with their candidates in the order of `scores`."""
        order = np.argsort(-scores, axis=1, kind="stable")
        return self.collection.ndcg(np.take_along_axis(self.candidates[rows], order, 1), rows)

    def _word_terms(self) -> tuple[np.ndarray, Scale]:
        """(3, queries, candidates), and the scale of the model's similarities."""
        language, texts = self.collection.language, list(self.collection.corpus.values())
        reranker, table = reranker_for(self.name, language), common_words_table(language)
        terms = []
        for query, numbers in zip(self.collection.queries.values(), self.candidates, strict=True):
            documents = [texts[number] for number in numbers]
            matches = match_words(query, documents, reranker.retriever.embeddings, table)
            terms.append(matches.weights @ matches.terms)
        return np.stack(terms, 1), Scale.of(reranker.retriever, reranker.prompts, language)


@cache
def runs() -> list[Run]:
    """English collections with every model, and the others with the multilingual one."""
    return [
        Run(name, _sized_for(name, collection))
        for name in MODELS
        for collection in collections()
        if collection.language == "en" or name == data.MULTILINGUAL_MINILM
    ]


def _sized_for(name: str, collection: Collection) -> Collection:
    is_thinned = name != data.MINILM and collection.name in THINNED
    return collection.thinned(THINNED[collection.name]) if is_thinned else collection


def _best(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, axis=1, kind="stable")[:, :CANDIDATES]


def _matcher(name: str, language: str) -> tuple[ContextualMatcher, tuple[str, str]]:
    reranker = reranker_for(name, language, "bfloat16", contextual=True)
    matcher = ContextualMatcher(reranker.retriever.backbone, reranker.fit, DocumentCache(0))
    return matcher, reranker.prompts


def search(name: str, collection: Collection) -> dict[str, np.ndarray]:
    """(queries, documents) cosines and (queries, candidates) contextual matching, from one pass."""
    matcher, prompts = _matcher(name, collection.language)
    sides = (matcher.queries, matcher.documents), (collection.queries, collection.corpus), prompts
    queries, documents = (
        [
            text
            for part in parts(texts.values(), len, 100_000)
            for text in encode(pipeline, part, prompt, collection.language)
        ]
        for pipeline, texts, prompt in zip(*sides, strict=True)
    )
    query_vectors = torch.stack([query.vector for query in queries])
    cosines = (query_vectors @ torch.stack([text.vector for text in documents]).T).cpu().numpy()
    matching = [
        match_query(query.tokens, [documents[number].tokens for number in numbers]).cpu().numpy()
        for query, numbers in zip(queries, _best(cosines), strict=True)
    ]
    return {"cosines": cosines, "matching": np.array(matching)}


def _levels(name: str, collection: Collection) -> dict[str, np.ndarray]:
    """The mean cosine and the mean contextual matching of unrelated sentences."""
    matcher, prompts = _matcher(name, collection.language)
    sentences = unrelated_sentences(collection.language)
    pairs = list(itertools.permutations([sentence.text for sentence in sentences], 2))
    cosines, matching = matcher.scores(pairs, prompts, sentences[0].language)
    return {"cosine": cosines.mean(), "matching": matching.mean()}


def bm25(collection: Collection) -> np.ndarray:
    """(queries, documents), with stop words and stemming as bm25s advises."""
    language = collection.language

    def words(texts) -> list[list[str]]:
        if language == "zh":
            return [tokenize(text, language) for text in texts]
        options = {"stopwords": language, "stemmer": Stemmer.Stemmer(language)}
        return bm25s.tokenize(list(texts), return_ids=False, show_progress=False, **options)

    index = bm25s.BM25()
    index.index(words(collection.corpus.values()), show_progress=False)
    return np.array(
        [index.get_scores(query or [""]) for query in words(collection.queries.values())]
    )
