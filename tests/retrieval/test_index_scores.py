"""`scores=`: the similarities that the user's index returned."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sentence_transformers import SentenceTransformer

from hf_cosdisc import InputError, Reranker
from tests.retrieval.test_reranker import QUERY
from tests.support import tiny

DOCUMENTS = [QUERY + " dog", QUERY + " by the river bank", *tiny.sentences(18)]
PAIRS = [(QUERY, text) for text in DOCUMENTS]


@pytest.fixture(scope="module")
def vectors(encoder):
    return encoder.encode([QUERY]), encoder.encode(DOCUMENTS)


@pytest.fixture(scope="module")
def cosines(vectors):
    return 1 - cdist(*vectors, "cosine")[0]


def test_the_model_runs_on_a_few_pairs_at_first_and_then_never(encoder, cosines, encoded, caplog):
    expected, reranker = Reranker(encoder).predict(PAIRS), Reranker(encoder, cache_megabytes=0)
    encoded.clear()
    np.testing.assert_allclose(reranker.predict(PAIRS, scores=cosines), expected, atol=1e-5)
    assert len(encoded) == 1 + 8
    encoded.clear()
    for order in np.argsort(cosines), np.argsort(-cosines):
        scores = reranker.predict(
            [PAIRS[n] for n in order], scores=torch.tensor(cosines[None, order])
        )
        np.testing.assert_allclose(scores, expected[order], atol=1e-5)
    best = reranker.rank(QUERY, DOCUMENTS, scores=list(cosines + 10 * (np.arange(20) == 7)))[0]
    assert best == {"corpus_id": 7, "score": pytest.approx(expected[7] + 10)}
    assert reranker.predict(PAIRS[3], scores=cosines[3]) == pytest.approx(expected[3], abs=1e-5)
    assert not encoded and not caplog.records


@pytest.mark.parametrize("count", [1, 2, 20])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "sqeuclidean", "cityblock", "-dot"])
def test_distances_are_refused_each_time(encoder, vectors, metric, unit, count):
    query, documents = (
        v / np.linalg.norm(v, axis=1, keepdims=True) if unit else v for v in vectors
    )
    distances = (-query @ documents.T if metric == "-dot" else cdist(query, documents, metric))[0]
    reranker = Reranker(encoder)
    for _ in range(2):
        with pytest.raises(InputError, match="are distances"):
            reranker.rank(QUERY, DOCUMENTS[:count], scores=distances[:count])


def test_distances_of_an_unknown_kind_are_refused(encoder, cosines):
    with pytest.raises(InputError, match="are distances"):
        Reranker(encoder).rank(QUERY, DOCUMENTS, scores=100 * np.arccos(cosines))


def test_an_index_of_distances_is_refused_after_one_of_similarities(encoder, cosines):
    reranker, order = Reranker(encoder), np.argsort(-cosines)
    reranker.rank(QUERY, DOCUMENTS, scores=cosines)
    with pytest.raises(InputError, match="are distances"):
        reranker.rank(QUERY, [DOCUMENTS[n] for n in order], scores=1 - cosines[order])


def test_negative_distances_are_the_similarities_of_a_euclidean_model(base, vectors, caplog):
    reranker = Reranker(SentenceTransformer(base, similarity_fn_name="euclidean"))
    distances = cdist(*vectors)[0]
    with pytest.raises(InputError, match="are distances"):
        reranker.predict(PAIRS, scores=distances)
    expected = reranker.predict(PAIRS)
    np.testing.assert_allclose(reranker.predict(PAIRS, scores=-distances), expected, atol=1e-3)
    assert not caplog.records


def test_similarities_on_another_scale_are_used_with_one_warning(encoder, cosines, caplog):
    reranker = Reranker(encoder)
    for _ in range(2):
        scores = reranker.predict(PAIRS, scores=10 * cosines)
    np.testing.assert_allclose(scores - reranker.predict(PAIRS), 9 * cosines, atol=1e-4)
    assert len(caplog.records) == 1 and "not this model's similarities" in caplog.text


@pytest.mark.parametrize(
    "scores", [[0.5], [0.5, np.nan], [0.5, None], [[0.5], [0.4]], "ab", {"a": 1, "b": 2}, 0.5]
)
def test_bad_scores(reranker, scores):
    with pytest.raises(InputError, match="score"):
        reranker.rank(QUERY, DOCUMENTS[:2], scores=scores)
