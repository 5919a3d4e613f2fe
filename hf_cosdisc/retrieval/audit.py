"""Is it worth it on my data? Four ways to search a collection, from one pass over its corpus."""

import time
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.data.collections import Collection
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions
from hf_cosdisc.errors import InputError, check_seed
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.fits.resolve import FitSelector, Overrides, load
from hf_cosdisc.formula.statistics import CUT_OFF, ranking_measures
from hf_cosdisc.frequency.lexicon import Frequencies, Tables
from hf_cosdisc.frequency.words import clean
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.retrieval import report
from hf_cosdisc.retrieval.contextual import CHARACTERS_AT_ONCE, read
from hf_cosdisc.retrieval.reranker import Reranker

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer


def audit_retrieval(
    encoder: "SentenceTransformer | str | Path | Reranker",
    queries: Mapping[str, str] | Mapping[int, str],
    corpus: Mapping[str, str] | Mapping[int, str],
    relevant_docs: Mapping[str, Iterable[Hashable]] | Mapping[int, Iterable[Hashable]],
    *,
    candidates: int = 50,
    seed: int = 0,
    language: str | None = None,
    frequencies: Tables = None,
    query_prompt: str | None = None,
    corpus_prompt: str | None = None,
    allow_mismatch: bool = False,
    device: Device = None,
    dtype: Dtype = None,
) -> report.RetrievalReport:
    """Compare the model alone, attached, attached for queries only, and reranked.

    Args:
        encoder: A SentenceTransformer, a model's name, or a Reranker.
        queries, corpus, relevant_docs: As for `InformationRetrievalEvaluator`: texts by id, and
            for each query the ids of its relevant documents. Queries with none are left out,
            and counted in the report.
        candidates: How many of the model's best are reranked.
        seed: Seeds the intervals.
        The others: As for `Reranker`.

    Example:
        >>> print(audit_retrieval(encoder, queries, corpus, relevant).verdict)
    """
    collection = Collection.of(queries, corpus, relevant_docs)
    options = language, frequencies, query_prompt, corpus_prompt, device, dtype
    if not isinstance(encoder, Reranker):
        encoder = Reranker(
            encoder,
            language=language,
            frequencies=frequencies,
            query_prompt=query_prompt,
            document_prompt=corpus_prompt,
            allow_mismatch=allow_mismatch,
            device=device,
            dtype=dtype,
        )
    elif allow_mismatch or any(own is not None for own in options):
        raise InputError("A loaded Reranker takes no loading options.")
    return audit_collection(encoder, collection, candidates, seed)


@dataclass
class _Best:
    """Each query's best documents so far: their numbers and scores."""

    size: int
    numbers: Tensor
    scores: Tensor

    @classmethod
    def of(cls, queries: int, size: int) -> "_Best":
        empty = torch.zeros(queries, 0)
        return cls(size, empty.long(), empty)

    def add(self, scores: Tensor, first: int) -> None:
        """`scores` are those of the documents from number `first` on."""
        numbers = torch.arange(first, first + scores.shape[1]).expand(len(scores), -1)
        numbers = torch.cat([self.numbers, numbers], 1)
        scores = torch.cat([self.scores, scores.cpu()], 1)
        order = scores.argsort(dim=1, descending=True, stable=True)[:, : self.size]
        self.numbers, self.scores = numbers.gather(1, order), scores.gather(1, order)


def audit_collection(
    reranker: Reranker, collection: Collection, candidates: int, seed: int
) -> report.RetrievalReport:
    if not CUT_OFF <= candidates <= 1000:
        raise InputError(f"candidates must be from {CUT_OFF} to 1,000, not {candidates}.")
    check_seed(seed)
    backbone, language = reranker.backbone, reranker.fit.lexicon.language
    asked, texts = list(map(clean, collection.queries.values())), list(collection.corpus.values())
    sample = texts[:: len(texts) // 100 + 1]
    sides = ([Use(text, (), language) for text in own] for own in (asked, sample))
    check_languages(backbone, reranker.fit, *sides)
    attached = _attached_fit(reranker)
    best, frequencies, seconds = _search(reranker, attached, asked, texts, candidates)
    alone, ranked = best[report.ALONE], {name: own.numbers for name, own in best.items()}
    started, reranked = time.perf_counter(), []
    for query, numbers, scores in zip(asked, alone.numbers.tolist(), alone.scores, strict=True):
        pairs = [(query, texts[number]) for number in numbers]
        reranked.append(torch.from_numpy(reranker.predict(pairs, scores=scores)))
    matching = (time.perf_counter() - started) / len(asked)
    costs = report.Costs(seconds, alone.numbers.shape[1] * seconds / len(texts), matching)
    order = torch.stack(reranked).argsort(dim=1, descending=True, stable=True)
    ranked[report.RERANKED] = alone.numbers.gather(1, order)
    hits = {name: _hits(collection, numbers) for name, numbers in ranked.items()}
    counts = np.array(list(map(len, collection.relevant.values())))
    return report.RetrievalReport(
        signature=reranker.signature,
        seed=seed,
        queries=collection.queries,
        documents=len(texts),
        candidates=alone.numbers.shape[1],
        measures={name: ranking_measures(own, counts) for name, own in hits.items()},
        reachable=float((hits[report.ALONE].sum(1) / counts).mean()),
        frequencies=frequencies,
        costs=costs,
        left_out=collection.left_out,
        is_broken=collection.is_broken,
    )


def _search(
    reranker: Reranker, attached: Fit, asked: list[str], texts: list[str], candidates: int
) -> tuple[dict[str, _Best], Frequencies, float]:
    """Each system's best documents, the queries' frequencies, and the seconds for the corpus."""
    backbone, language = reranker.retriever.backbone, attached.lexicon.language

    def vectors(task: str, texts: list[str]) -> tuple[Tensor, Tensor, Frequencies]:
        route = backbone.route(task)
        fit = replace(reranker.fit, lexicon=attached.lexicon).with_parameters(
            pooling=route.pooling(), layers=(route.network.depth,)
        )
        states = read(Pipeline(route, fit), texts, reranker.prompts[task != "query"], language)
        plain = states.pooled(fit.uncorrected(route, "sentence"))
        return plain, states.pooled(attached), states.whole.batch.frequencies

    encoded = [vectors("query", part) for part in parts(asked, len, CHARACTERS_AT_ONCE)]
    queries = torch.cat([part[0] for part in encoded])
    attached_queries = torch.cat([part[1] for part in encoded])
    sizes = {report.ALONE: candidates, report.ATTACHED: CUT_OFF, report.QUERIES_ONLY: CUT_OFF}
    best = {name: _Best.of(len(queries), size) for name, size in sizes.items()}
    first, started = 0, time.perf_counter()
    chunks = list(parts(texts, lambda text: len(text) + 50, CHARACTERS_AT_ONCE))
    for chunk in progress("Searching", chunks, unit="part"):
        documents, attached_documents, _ = vectors("document", chunk)
        best[report.ALONE].add(queries @ documents.T, first)
        best[report.ATTACHED].add(attached_queries @ attached_documents.T, first)
        best[report.QUERIES_ONLY].add(attached_queries @ documents.T, first)
        first += len(chunk)
    return best, Frequencies.joined([part[2] for part in encoded]), time.perf_counter() - started


def _hits(collection: Collection, ranked: Tensor) -> np.ndarray:
    """Whether each of the (queries, ranks) documents is relevant."""
    ids, rows = (
        list(collection.corpus),
        zip(ranked.tolist(), collection.relevant.values(), strict=True),
    )
    return np.array([[ids[n] in relevant for n in numbers] for numbers, relevant in rows])


def _attached_fit(reranker: Reranker) -> Fit:
    """The fit that `attach` would use, with the reranker's table."""
    lexicon = reranker.fit.lexicon
    usage = Overrides(language=lexicon.language, allow_mismatch=True)
    backbone, fit = load(reranker.retriever.backbone, FitSelector("sentence"), LoadOptions(), usage)
    fit = fit.attachable_to(backbone)
    return replace(fit, lexicon=replace(fit.lexicon, tables=lexicon.counted))
