"""Is it worth it on my data? Four ways to search a collection, from one pass over its corpus."""

import time
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.data.collections import Collection
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions
from hf_cosdisc.errors import InputError, check_seed
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.resolve import FitSelector, Overrides, load
from hf_cosdisc.formula.statistics import CUT_OFF, ranking_measures
from hf_cosdisc.frequency.lexicon import Frequencies, Tables
from hf_cosdisc.frequency.words import clean
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.retrieval import report
from hf_cosdisc.retrieval.contextual import Passage
from hf_cosdisc.retrieval.reranker import CHARACTERS_AT_ONCE, Reranker

if TYPE_CHECKING:
    from hf_cosdisc.model import ModelLike


def audit_retrieval(
    encoder: "ModelLike | Reranker",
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
    """Each query's best documents so far: their numbers, scores, and reranked scores."""

    size: int
    numbers: Tensor
    scores: Tensor
    reranked: Tensor

    @classmethod
    def of(cls, queries: int, size: int) -> "_Best":
        empty = torch.zeros(queries, 0)
        return cls(size, empty.long(), empty, empty)

    def add(self, scores: Tensor, first: int) -> None:
        """`scores` are those of the documents from number `first` on."""
        numbers = torch.arange(first, first + scores.shape[1]).expand(len(scores), -1)
        added = numbers, scores.cpu(), torch.zeros(scores.shape)
        kept = self.numbers, self.scores, self.reranked
        joined = [torch.cat(both, 1) for both in zip(kept, added, strict=True)]
        order = joined[1].argsort(dim=1, descending=True, stable=True)[:, : self.size]
        self.numbers, self.scores, self.reranked = (own.gather(1, order) for own in joined)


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
    queries, attached_queries, frequencies = _read_queries(reranker, attached, asked)
    best, costs = _search(reranker, attached, queries, attached_queries, texts, candidates)
    alone, ranked = best[report.ALONE], {name: own.numbers for name, own in best.items()}
    order = alone.reranked.argsort(dim=1, descending=True, stable=True)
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
    reranker: Reranker,
    attached: Fit,
    queries: list[Passage],
    attached_queries: Tensor,
    texts: list[str],
    candidates: int,
) -> tuple[dict[str, _Best], report.Costs]:
    """A document is matched with a query as it enters that query's best, so none is kept."""
    backbone, language = reranker.backbone, reranker.fit.lexicon.language
    query_vectors = torch.stack([query.vector for query in queries])
    sizes = {report.ALONE: candidates, report.ATTACHED: CUT_OFF, report.QUERIES_ONLY: CUT_OFF}
    best = {name: _Best.of(len(queries), size) for name, size in sizes.items()}
    first, matched, reading_seconds, matching_seconds = 0, 0, 0.0, 0.0
    chunks = list(parts(texts, lambda text: len(text) + 50, CHARACTERS_AT_ONCE))
    for chunk in progress("Searching", chunks, unit="part"):
        started = time.perf_counter()
        read = reranker.documents.read(list(map(clean, chunk)), language)
        documents = read.passages(reranker.fit, backbone)
        reading_seconds += time.perf_counter() - started
        vectors = torch.stack([document.vector for document in documents])
        best[report.ALONE].add(query_vectors @ vectors.T, first)
        best[report.ATTACHED].add(attached_queries @ read.pooled(attached, backbone).T, first)
        best[report.QUERIES_ONLY].add(attached_queries @ vectors.T, first)
        started = time.perf_counter()
        matched += _rerank_newcomers(reranker, best[report.ALONE], queries, documents, first)
        matching_seconds += time.perf_counter() - started
        first += len(chunk)
    depth = min(candidates, len(texts))
    return best, report.Costs(
        corpus=reading_seconds,
        reading=depth * reading_seconds / len(texts),
        matching=depth * matching_seconds / matched,
    )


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
    backbone, fit = load(reranker.backbone, FitSelector("sentence"), LoadOptions(), usage)
    fit = fit.attachable_to(backbone)
    return replace(fit, lexicon=replace(fit.lexicon, tables=lexicon.tables))


def _read_queries(
    reranker: Reranker, attached: Fit, texts: list[str]
) -> tuple[list[Passage], Tensor, Frequencies]:
    side, passages, vectors, frequencies = reranker.queries, [], [], []
    for part in parts(texts, len, CHARACTERS_AT_ONCE):
        read = side.read(part, reranker.fit.lexicon.language)
        passages += read.passages(side.fit, side.backbone)
        vectors.append(read.pooled(attached, side.backbone))
        frequencies.append(read.frequencies)
    return passages, torch.cat(vectors), Frequencies.joined(frequencies)


def _rerank_newcomers(
    reranker: Reranker, best: _Best, queries: list[Passage], documents: list[Passage], first: int
) -> int:
    """Returns how many pairs that was."""
    is_new = best.numbers >= first
    for query in is_new.any(1).nonzero()[:, 0].tolist():
        own = [documents[n - first] for n in best.numbers[query, is_new[query]].tolist()]
        best.reranked[query, is_new[query]] = reranker.scored(queries[query], own).cpu()
    return int(is_new.sum())
