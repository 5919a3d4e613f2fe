"""Reranking a vector store's hits, for the LangChain and LlamaIndex adapters.

Both libraries pass on whatever the store returned, without saying what it is: a cosine from their
own stores, a squared distance from FAISS, exp(−distance) from LlamaIndex's Chroma, or a fused rank.
"""

import logging
import math
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import TypeAlias

import numpy as np
from sentence_transformers import SentenceTransformer

from hf_cosdisc.errors import check_positive
from hf_cosdisc.retrieval.index_scores import sample_rows
from hf_cosdisc.retrieval.reranker import Hit, Reranker

logger = logging.getLogger(__name__)

Model: TypeAlias = Reranker | SentenceTransformer | str | Path


class StoreReranker:
    """Finds out what one store's scores are, from the first hits, and then spares the model."""

    def __init__(self, model: Model, top_n: int | None, min_score: float | None) -> None:
        check_positive("top_n", top_n)
        self.reranker = model if isinstance(model, Reranker) else Reranker(model)
        self.top_n, self.min_score = top_n, -np.inf if min_score is None else min_score
        self._kind: str | None = None  # "" once the scores have proved to be of no known kind.

    def rank(self, query: str, texts: list[str], scores: Sequence[object]) -> list[Hit]:
        """The best hits. `scores` has the store's score for each text, or None."""
        similarities = None
        if texts and all(isinstance(score, Real) and math.isfinite(score) for score in scores):
            similarities = self._similarities(query, texts, np.array(scores, float))
        hits = self.reranker.rank(query, texts, self.top_n, scores=similarities)
        return [hit for hit in hits if hit["score"] >= self.min_score]

    def _similarities(self, query: str, texts: list[str], scores: np.ndarray) -> np.ndarray | None:
        """The model's similarities that the scores stand for, or None if they stand for none."""
        readings, kind = _readings(scores), self._kind
        if kind in readings and self._are_plausible(readings[kind]):
            return readings[kind]
        if kind == "" or not np.ptp(scores):  # One value fits several kinds.
            return None
        retriever, prompts, rows = (
            self.reranker.retriever,
            self.reranker.prompts,
            sample_rows(scores),
        )
        documents = retriever.vectors([texts[row] for row in rows], "document", prompts[1])
        expected = retriever.similarity(retriever.vectors([query], "query", prompts[0]), documents)
        errors = {kind: np.abs(read[rows] - expected).max() for kind, read in readings.items()}
        kind = min(errors, key=errors.__getitem__)
        self._kind = kind if errors[kind] < 0.05 * self.reranker.settings.span else ""
        if not self._kind:
            logger.warning(
                "The store's scores do not follow from this model's similarities, so the model "
                "will encode every candidate. If the store uses this model, check the prompts."
            )
        return readings.get(self._kind)

    def _are_plausible(self, similarities: np.ndarray) -> bool:
        """Hits out of order may be another store's. Fused ranks are near 0, and BM25 is over 1."""
        is_cosine = self.reranker.retriever.encoder.similarity_fn_name == "cosine"
        is_in_range = 0.05 < similarities[0] < 1.01 or not is_cosine
        return bool(is_in_range and (np.diff(similarities) <= 0).all())


def _readings(scores: np.ndarray) -> dict[str, np.ndarray]:
    """The similarities that the scores would stand for, if they were of each kind."""
    readings = {
        "similarity": scores,
        "negated similarity": -scores,
        "(1 + cosine) / 2": 2 * scores - 1,
        "cosine distance": 1 - scores,
        "Euclidean distance": 1 - scores**2 / 2,
        "squared Euclidean distance": 1 - scores / 2,
    }
    if (scores > 0).all():
        readings["exp(−cosine distance)"] = 1 + np.log(scores)
        readings["exp(−squared Euclidean distance)"] = 1 + np.log(scores) / 2
    return readings
