"""What sentence-transformers does with a CrossEncoder."""

import inspect

import numpy as np
import pytest
import torch
from datasets import Dataset
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.cross_encoder import evaluation
from sentence_transformers.util import mine_hard_negatives
from sklearn.metrics import average_precision_score

from hf_cosdisc import Reranker
from tests.retrieval.test_reranker import DOCUMENTS, PAIRS, QUERY
from tests.support import tiny


@pytest.mark.parametrize("method", ["predict", "rank"])
def test_it_takes_every_argument_of_a_cross_encoder(method):
    theirs, ours = (
        inspect.signature(getattr(c, method)).parameters for c in (CrossEncoder, Reranker)
    )
    assert theirs.keys() - {"kwargs"} <= ours.keys()


def test_the_forms_of_the_result(reranker):
    scores = reranker.predict(PAIRS, device="cpu", batch_size=2, apply_softmax=True)
    assert scores.dtype == np.float32 and reranker.device == torch.device("cpu")
    tensor = reranker.predict(np.array(PAIRS), convert_to_tensor=True, activation_fn=torch.sigmoid)
    torch.testing.assert_close(tensor, torch.tensor(1 / (1 + np.exp(-scores))))
    best = reranker.rank(QUERY, DOCUMENTS, convert_to_tensor=True, device="cpu")[0]
    assert best["corpus_id"] == scores.argmax()


def test_the_evaluators(reranker, tmp_path):
    scores, labels = reranker.predict(PAIRS), [0, 1, 1, 0, 1, 0, 0, 1]
    second = DOCUMENTS[np.argsort(-scores)[1]]
    sample = {"query": QUERY, "positive": [second], "documents": DOCUMENTS}
    pairs, results = list(map(list, PAIRS)), {}
    for evaluator in (
        evaluation.CrossEncoderRerankingEvaluator([sample]),
        evaluation.CrossEncoderClassificationEvaluator(pairs, labels),
        evaluation.CrossEncoderCorrelationEvaluator(pairs, labels),
    ):
        results |= evaluator(reranker, output_path=str(tmp_path))
    assert results["mrr@10"] == 0.5
    assert results["average_precision"] == pytest.approx(average_precision_score(labels, scores))
    assert results["spearman"] == pytest.approx(spearmanr(labels, scores)[0])


def test_mining_hard_negatives(encoder, reranker):
    texts = tiny.sentences(12)
    pairs = Dataset.from_dict({"query": [text[:20] for text in texts], "answer": texts})
    mined = mine_hard_negatives(
        pairs,
        encoder,
        cross_encoder=reranker,
        max_score=100,
        num_negatives=2,
        range_max=5,
        output_format="labeled-pair",
        output_scores=True,
        verbose=False,
    )
    expected = reranker.predict(list(zip(mined["query"], mined["answer"], strict=True)))
    assert len(mined) == 36
    np.testing.assert_allclose(list(mined["score"]), expected, atol=1e-5)


def test_a_pool_of_processes(base):
    reranker = Reranker(SentenceTransformer(base, device="cpu"), cache_megabytes=0)
    expected, pool = reranker.predict(PAIRS), reranker.start_multi_process_pool(["cpu"])
    try:
        scores = reranker.predict(PAIRS, pool=pool, chunk_size=3, convert_to_tensor=True)
    finally:
        reranker.stop_multi_process_pool(pool)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
