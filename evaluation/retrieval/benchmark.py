"""The reranker against the model alone and its peers.

python -m evaluation.retrieval.benchmark [PART]...
"""

import random
import time
from functools import cache

import bm25s
import numpy as np
import Stemmer
from scipy.stats import zscore
from sentence_transformers import CrossEncoder
from wordfreq import tokenize

from evaluation import public_data as data
from evaluation.reporting import chosen, show
from evaluation.retrieval.collections import Collection, collections
from evaluation.retrieval.grid import CANDIDATES, Grid, grid, reranker_for
from evaluation.speed.timing import hardware
from hf_cosdisc.fits.card import bracket, points
from hf_cosdisc.formula.statistics import mean_intervals
from hf_cosdisc.retrieval.contextual import RECIPE, Recipe

MODELS = (data.MINILM, data.E5, data.MPNET, data.MULTILINGUAL_MINILM)
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
BM25_WEIGHTS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
# The cross-encoder is slow, so it gets a sample of each collection's queries.
TIMED_QUERIES = {"Cranfield": 30, "Medline": 20, "XQuAD en": 120}
KINDS = {
    "unweighted matching": lambda own: not own.weighting and not own.discount,
    "weights": lambda own: own.weighting and not own.discount,
    "weights and α": lambda own: own.weighting and own.discount,
}


class Run:
    """One model on one collection: each query's nDCG@10 under every setting."""

    def __init__(self, name: str, collection: Collection) -> None:
        self.name, self.collection = name, collection
        self.grid: Grid = grid(name, collection)
        self.alone = collection.ndcg(self.grid.candidates)
        self.recipes = {recipe: self.reranked(own) for recipe, own in self.grid.scores.items()}
        dense, lexical = zscore(self.grid.cosines, 1), np.nan_to_num(zscore(bm25(collection), 1))
        self.hybrids = {
            weight: collection.ndcg(np.argsort(-(dense + weight * lexical), 1))
            for weight in BM25_WEIGHTS
        }

    @property
    def family(self) -> str:
        """XQuAD's languages have the same questions, so they are left out together."""
        return self.collection.name.split()[0]

    def reranked(self, scores: np.ndarray, rows=slice(None)) -> np.ndarray:
        order = np.argsort(-scores, axis=1, kind="stable")
        return self.collection.ndcg(np.take_along_axis(self.grid.candidates[rows], order, 1), rows)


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
    return np.array([index.get_scores(own or [""]) for own in words(collection.queries.values())])


@cache
def runs() -> list[Run]:
    return [
        Run(name, collection)
        for name in MODELS
        for collection in collections()
        if collection.language == "en" or name == data.MULTILINGUAL_MINILM
    ]


def best(settings: list, results: str, without: str = ""):
    """The setting with the highest mean over the families of collections, but for `without`."""
    families = {run.family for run in runs()} - {without}

    def mean(setting) -> float:
        return sum(
            np.mean([getattr(run, results)[setting].mean() for run in runs() if run.family == own])
            for own in families
        )

    return max(settings, key=mean)


def described(recipe: Recipe) -> list[str]:
    weighting = recipe.weighting
    weights = weighting and ("surprisal" if weighting.surprisal else f"a = {weighting.smoothing:g}")
    switches = ("yes" if own else "no" for own in (recipe.standardises, recipe.discount))
    return [f"{recipe.twelfths}/12", *switches, weights or "none", f"{recipe.balance:g}"]


def choice() -> None:
    recipes = list(runs()[0].recipes)
    rows = [["best recipe", "layer", "standardised", "α", "weights", "balance"]]
    for family in dict.fromkeys(run.family for run in runs()):
        rows.append([f"without {family}", *described(best(recipes, "recipes", family))])
    rows.append(["on all", *described(best(recipes, "recipes"))])
    rows.append(["**shipped**", *described(RECIPE)])
    show("reranking-choice", rows)


def gain(gains: list[np.ndarray]) -> str:
    """The mean over collections, with an interval from resampling each one's queries."""
    random_ = np.random.default_rng(0)
    draws = np.mean([random_.choice(own, (2000, len(own))).mean(1) for own in gains], 0)
    interval = np.quantile(draws, [0.025, 0.975])
    return f"{points(np.mean([own.mean() for own in gains]), '+')} {bracket(interval, '+')}"


def quality() -> None:
    @cache
    def recipe(kind: str, family: str) -> Recipe:
        return best(list(filter(KINDS[kind], runs()[0].recipes)), "recipes", family)

    def gains(run: Run) -> list[np.ndarray]:
        found = [run.recipes[recipe(kind, run.family)] for kind in KINDS]
        found += [run.hybrids[best(BM25_WEIGHTS, "hybrids", run.family)], run.recipes[RECIPE]]
        return [own - run.alone for own in found]

    rows = [["model", "collection", "alone", *KINDS, "BM25 hybrid", "as shipped"]]
    for name in MODELS:
        own = [run for run in runs() if run.name == name]
        each = list(map(gains, own))
        for run, found in zip(own, each, strict=True):
            cells = (gain([column]) for column in found)
            rows.append([data.short(name), run.collection.name, points(run.alone.mean()), *cells])
        alone = points(np.mean([run.alone.mean() for run in own]))
        rows.append([data.short(name), "**mean**", alone, *map(gain, zip(*each, strict=True))])
    show("reranking", rows)


def timed(rerank, pairs: list[list[tuple[str, str]]]) -> tuple[np.ndarray, float]:
    """Scores, and milliseconds for each query."""
    started = time.perf_counter()
    scores = np.array([rerank(own, show_progress_bar=False) for own in pairs])
    return scores, 1000 * (time.perf_counter() - started) / len(pairs)


def cross_encoder() -> None:
    """Also checks that the Reranker itself gives the scores that the other tables rest on."""
    peer = CrossEncoder(CROSS_ENCODER)
    header = ["MiniLM's candidates", "alone", "Reranker", "cross-encoder", "Reranker − it"]
    rows = [[*header, "ms, cross-encoder", "ms, Reranker", "ms, cached", "ms, BM25"]]
    for collection in (own for own in collections() if own.name in TIMED_QUERIES):
        run, reranker = Run(data.MINILM, collection), reranker_for(data.MINILM, "en")
        asked, texts = list(collection.queries.values()), list(collection.corpus.values())
        sample = random.Random(0).sample(range(len(asked)), TIMED_QUERIES[collection.name])
        pairs = [[(asked[n], texts[own]) for own in run.grid.candidates[n]] for n in sample]
        theirs, their_time = timed(peer.predict, pairs)
        uncached = reranker_for(data.MINILM, "en", cache_megabytes=0)
        fresh_time = timed(uncached.predict, pairs[:5])[1]
        timed(reranker.predict, pairs)
        ours, cached_time = timed(reranker.predict, pairs)
        np.testing.assert_allclose(ours, run.grid.scores[RECIPE][sample], atol=1e-3)
        started = time.perf_counter()
        bm25(collection)
        bm25_time = 1000 * (time.perf_counter() - started) / len(asked)
        own, other = run.reranked(ours, sample), run.reranked(theirs, sample)
        interval = mean_intervals((own - other)[None], 0)[0]
        rows.append(
            [
                f"{collection.name}, {len(sample)} queries",
                *(points(values.mean()) for values in (run.alone[sample], own, other)),
                f"{points((own - other).mean(), '+')} {bracket(interval, '+')}",
                *(f"{ms:,.0f}" for ms in (their_time, fresh_time, cached_time)),
                f"{bm25_time:.1f}",
            ]
        )
    note = f"Times are for one query and {CANDIDATES} candidates. BM25's include its indexing."
    show("cross-encoder", rows, f"{note} Hardware: {hardware()}.")


if __name__ == "__main__":
    chosen({"choice": choice, "quality": quality, "cross-encoder": cross_encoder})
