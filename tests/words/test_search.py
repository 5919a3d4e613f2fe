import faiss
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_cosdisc import SearchForms
from hf_cosdisc.words import search


def test_blocks_give_the_exact_top_k(monkeypatch):
    monkeypatch.setattr(search, "_QUERIES_AT_ONCE", 70)
    monkeypatch.setattr(search, "_SCORES_AT_ONCE", 7000)
    queries, documents = torch.randn(1103, 16, generator=torch.Generator().manual_seed(0)).split(
        [100, 1003]
    )
    torch.testing.assert_close(
        search.exact_search(queries, documents, 5), tuple((queries @ documents.T).topk(5))
    )


@given(st.integers(0, 2**32), st.integers(2, 40), st.floats(0.01, 100))
def test_every_metric_ranks_the_forms_as_the_score_does(seed, width, scale):
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(55, width)) * random.uniform(0.5, 2, (55, 1)) * scale
    queries, documents = vectors[:5], vectors[5:]
    forms, expected = SearchForms.for_vectors(documents), -np.sort(-queries @ documents.T)
    q, d = forms.queries(queries), forms.documents(documents)
    cosines = q @ d.T / np.outer(np.linalg.norm(q, axis=1), np.linalg.norm(d, axis=1))
    results = {
        "cosine": (-np.sort(-cosines), np.argsort(-cosines)),
        "euclidean": (np.sort(far := np.linalg.norm(q[:, None] - d, axis=-1)), np.argsort(far)),
    }
    for metric, store in ("dot", faiss.IndexFlatIP), ("squared_euclidean", faiss.IndexFlatL2):
        store = store(width + 1)
        store.add(d)
        results[metric] = store.search(q, 50)
    tolerance = 1e-5 * np.abs(expected).max()
    for metric, (values, order) in results.items():
        np.testing.assert_allclose(
            np.take_along_axis(queries @ documents.T, order, 1), expected, atol=tolerance
        )
        np.testing.assert_allclose(forms.scores(values, queries, metric), expected, atol=tolerance)


def test_forms_for_a_model_take_any_of_its_vectors(model):
    vectors = model.encode(["<t>the</t>", "<t>zzz</t>"])
    assert np.linalg.norm(SearchForms.for_model(model).documents(vectors), axis=1) == pytest.approx(
        [1, 1]
    )
    with pytest.raises(ValueError, match="over these forms' max_norm"):
        SearchForms.for_vectors(vectors[1:]).documents(vectors)


def test_scores_that_differ_by_rounding_alone_tie():
    scores = torch.tensor([[0.5, 0.8839853, 0.9, 0.8839854, 0.88399]])
    for k in range(1, 6):
        numbers = search.exact_search(torch.ones(1, 1), scores.T, k)[1]
        assert numbers[0].tolist() == [2, 4, 1, 3, 0][:k]
