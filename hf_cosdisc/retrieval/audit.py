"""Is it worth it on my data? Searching a judged collection in each way that the audit compares."""

import logging
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor, nn

from hf_cosdisc.data.collections import Collection
from hf_cosdisc.encoder.kernels import quick_linear_layers
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions
from hf_cosdisc.encoder.sentence_models import modules_for
from hf_cosdisc.errors import InputError, check_seed
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.formula.statistics import CUT_OFF
from hf_cosdisc.frequency.lexicon import Tables, choose_stop_words
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.integrations.attach import attach
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.retrieval import report
from hf_cosdisc.retrieval.lexical import bm25_saturation, split_words, stems
from hf_cosdisc.retrieval.report import Run
from hf_cosdisc.retrieval.reranker import Reranker
from hf_cosdisc.retrieval.retriever import Retriever

_DOCUMENTS_AT_ONCE, _BATCH_SIZE, _DOCUMENTS_TIMED = 1024, 32, 16
_FUSION_OFFSET = 60  # The constant of reciprocal rank fusion, as search engines set it.


def audit_retrieval(
    encoder: SentenceTransformer | str | Path | Reranker,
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
    """Compare the model alone with reranking, with `attach` and with BM25, on judged queries.

    Args:
        encoder: A SentenceTransformer, a model's name, or a Reranker.
        queries, corpus, relevant_docs: As for `InformationRetrievalEvaluator`: texts by id, and
            for each query the ids of its relevant documents, or a grade for each id. Queries that
            are not listed there are left out. Those listed with none count as having no answer.
        candidates: How many of the model's best are reranked.
        seed: Seeds the intervals, and the folds on which cut-offs are tested.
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
    elif allow_mismatch or any(option is not None for option in options):
        raise InputError("A loaded Reranker takes no loading options.")
    return audit_collection(encoder, collection, candidates, seed)


def audit_collection(
    reranker: Reranker, collection: Collection, candidates: int, seed: int
) -> report.RetrievalReport:
    if not CUT_OFF <= candidates <= 1000:
        raise InputError(f"candidates must be from {CUT_OFF} to 1,000, not {candidates}.")
    check_seed(seed)
    retriever, lexicon = reranker.retriever, reranker.fit.lexicon
    queries, texts = list(collection.queries.values()), list(collection.corpus.values())
    for side in queries, texts[:: len(texts) // 100 + 1]:
        check_languages(retriever, reranker.fit, [Use(text, (), lexicon.language) for text in side])
    try:
        attached, why_not_attached = _attached(reranker), ""
    except InputError as error:
        attached, why_not_attached = None, str(error)

    runs, corpus_seconds = _search(reranker, attached, collection, candidates)
    runs[report.HYBRID] = _fused(runs[report.ALONE], runs[report.BM25])
    runs[report.RERANKED], matching_seconds = _rerank(reranker, collection, runs[report.ALONE])
    candidates = min(candidates, len(texts))
    # Without `scores=`, the model encodes each query's candidates. A few documents give the pace.
    sample, started = texts[:: len(texts) // _DOCUMENTS_TIMED + 1], time.perf_counter()
    retriever.vectors(sample, "document", reranker.prompts[1])
    reading_seconds = (time.perf_counter() - started) * candidates / len(sample)
    return report.RetrievalReport(
        signature=reranker.signature,
        seed=seed,
        collection=collection,
        runs={name: runs[name] for name in report.SYSTEMS if name in runs},
        candidates=candidates,
        prompts=reranker.prompts,
        similarity=retriever.encoder.similarity_fn_name,
        lexicon=replace(lexicon, tables=lexicon.counted),  # A reranker's own lacks the rare words.
        costs=report.Costs(corpus_seconds, reading_seconds, matching_seconds),
        why_not_attached=why_not_attached,
    )


def _attached(reranker: Reranker) -> Retriever:
    """The model after `attach`, with the reranker's tables. Raises InputError if it cannot be."""
    encoder, lexicon = reranker.retriever.encoder, reranker.fit.lexicon
    if hasattr(encoder, "discount"):
        raise InputError("This model is attached already.")
    tables = list(lexicon.counted.values()) or None
    # attach tells its caller to encode stored texts again, which an audit does not call for.
    attach_logger = logging.getLogger(attach.__module__)
    attach_logger.addFilter(silence := lambda record: False)
    try:
        model = attach(encoder, frequencies=tables, language=lexicon.language, allow_mismatch=True)
    finally:
        attach_logger.removeFilter(silence)
    attached = Retriever(model, LoadOptions())
    attached.settings = reranker.retriever.settings
    attached.vectors(["text"], "query", reranker.prompts[0])  # A chat template is refused here.
    return attached


def _search(
    reranker: Reranker, attached: Retriever | None, collection: Collection, size: int
) -> tuple[dict[str, Run], float]:
    """Each first-stage system's best documents, and the seconds that encoding the corpus took."""
    model, (query_prompt, document_prompt) = reranker.retriever, reranker.prompts
    asked, ids, seconds = collection.queries | collection.unanswerable, list(collection.corpus), 0.0
    queries, texts = list(asked.values()), list(collection.corpus.values())
    runs: dict[str, Run] = defaultdict(dict)

    def keep_best(system: str, scores: Iterable[np.ndarray], first: int = 0) -> None:
        """`scores` has a row for each query, for the documents from number `first` on."""
        for query, row in zip(asked, scores, strict=True):
            numbers = np.argsort(-row, kind="stable")[: size + 1]
            if system == report.BM25:  # A keyword search returns only what has a keyword.
                numbers = numbers[row[numbers] > 0]
            hits = runs[system].get(query, {}) | {ids[first + n]: float(row[n]) for n in numbers}
            if query in collection.copied_queries:
                hits.pop(query, None)
            runs[system][query] = _best(hits, size)

    query_vectors = model.vectors(queries, "query", query_prompt)
    if attached:
        attached_queries = attached.vectors(queries, "query", query_prompt)
    for first in progress("Searching", range(0, len(texts), _DOCUMENTS_AT_ONCE), unit="part"):
        part, started = texts[first : first + _DOCUMENTS_AT_ONCE], time.perf_counter()
        documents, new_documents = _encode(model, attached, part, document_prompt)
        seconds += time.perf_counter() - started
        keep_best(report.ALONE, model.similarity(query_vectors, documents), first)
        if attached:
            keep_best(report.ATTACHED, attached.similarity(attached_queries, new_documents), first)
            keep_best(report.QUERIES_ONLY, model.similarity(attached_queries, documents), first)
    keep_best(report.BM25, bm25_scores(queries, texts, reranker.fit.lexicon.language))
    return dict(runs), seconds


@torch.inference_mode()
def _encode(
    model: Retriever, attached: Retriever | None, texts: list[str], prompt: str
) -> tuple[Tensor, Tensor]:
    """Documents' vectors from the model and from the attached one.

    The two differ only after their Transformer, so one forward pass serves both.
    """
    if attached is None or model.dtype == torch.int8:  # The batches below are padded.
        new = attached.vectors(texts, "document", prompt) if attached else Tensor()
        return model.vectors(texts, "document", prompt), new
    modules = nn.Sequential(*modules_for(model.encoder, "document"))
    new_modules = nn.Sequential(*modules_for(attached.encoder, "document"))

    def tokenized(retriever: Retriever, rows: list[int]) -> dict[str, Any]:
        features = retriever.encoder.preprocess([texts[n] for n in rows], prompt, task="document")
        return dict(batch_to_device(features, retriever.encoder.device))

    order = torch.tensor(list(map(len, texts))).argsort(descending=True, stable=True)
    vectors, new_vectors = [], []
    for rows in order.split(_BATCH_SIZE):
        with quick_linear_layers(model.encoder.device, model.embeddings.table.shape[1]):
            features = modules(tokenized(model, rows.tolist()))
        vectors.append(features["sentence_embedding"].float().cpu())
        inputs = tokenized(attached, rows.tolist())
        # An attached model reads "[SEP]" in a text as text, and its fit may set the token type.
        names = inputs.keys() & {"input_ids", "token_type_ids"}
        if all(name in features and inputs[name].equal(features[name]) for name in names):
            outputs = new_modules[1:](inputs | {"token_embeddings": features["token_embeddings"]})
        else:
            outputs = new_modules(inputs)
        new_vectors.append(outputs["sentence_embedding"].float().cpu())
    places, width = order.argsort(), model.settings.truncate_dim
    return torch.cat(vectors)[places, :width], torch.cat(new_vectors)[places, :width]


def _rerank(reranker: Reranker, collection: Collection, alone: Run) -> tuple[Run, float]:
    """The reranked run, and the median seconds for a query."""
    run, seconds, asked = {}, [], collection.queries | collection.unanswerable
    for query, similarities in progress("Reranking", alone.items(), unit="query"):
        ids, started = list(similarities), time.perf_counter()
        texts = [collection.corpus[key] for key in ids]
        hits = reranker.rank(asked[query], texts, scores=list(similarities.values()))
        seconds.append(time.perf_counter() - started)
        run[query] = {ids[hit["corpus_id"]]: hit["score"] for hit in hits}
    return run, float(np.median(seconds))


def _fused(first: Run, second: Run) -> Run:
    """Reciprocal rank fusion of two runs."""
    run = {}
    for query in first:
        scores: dict[str, float] = defaultdict(float)
        for hits in first[query], second[query]:
            for rank, key in enumerate(hits, 1):
                scores[key] += 1 / (_FUSION_OFFSET + rank)
        run[query] = _best(scores, CUT_OFF)
    return run


def _best(scores: dict[str, float], size: int) -> dict[str, float]:
    """The best, in order. Equal ones keep the order that they have."""
    return dict(sorted(scores.items(), key=lambda hit: -hit[1])[:size])


def bm25_scores(
    queries: Sequence[str], documents: Sequence[str], language: str
) -> Iterator[np.ndarray]:
    """Every document's BM25 score for each query, as in Lucene. Only query terms are indexed."""
    stop_words = choose_stop_words(None if language == "en" else "none", [language])[language]
    lengths: list[int] = []

    def terms(text: str) -> list[str]:
        return stems([word for word in split_words(text) if word not in stop_words], language)

    def document_terms(text: str) -> list[str]:
        lengths.append(len(stemmed := terms(text)))
        return stemmed

    # A vocabulary may not be empty, and no text has the term "".
    vocabulary = {"", *(term for query in queries for term in terms(query))}
    counter = CountVectorizer(analyzer=document_terms, vocabulary=vocabulary, dtype=np.float32)
    index = counter.transform(documents).tocsc()
    document_counts = np.diff(index.indptr)
    idf = np.log(1 + (len(documents) - document_counts + 0.5) / (document_counts + 0.5))
    mean_length = float(np.mean(lengths)) or 1
    index.data[:] = bm25_saturation(index.data, np.array(lengths)[index.indices], mean_length)
    for query in queries:
        columns = [counter.vocabulary_[term] for term in terms(query)]
        yield index[:, columns] @ idf[columns]
