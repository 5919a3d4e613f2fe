import copy

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.cross_encoder.evaluation import CrossEncoderRerankingEvaluator
from sentence_transformers.sentence_transformer import modules

from hf_cosdisc import InputError, Reranker, attach, carry_threshold
from hf_cosdisc.retrieval.contextual import Side
from tests.integrations.test_composite_models import build
from tests.support import tiny
from tests.support.hub_server import TOKEN

QUERY, DOCUMENTS = "the walnut quarry", tiny.sentences(8)
PAIRS = [(QUERY, text) for text in DOCUMENTS]
PROMPTS = {
    "prompts": {"query": "go: ", "document": "paper letter: "},
    "passage": {"query": "go: ", "passage": "paper letter: "},
    "default": {"query": "go: "},
}


@pytest.fixture(scope="module")
def reranker(base, table):
    return Reranker(base, frequencies=table)


@pytest.fixture
def read(monkeypatch):
    """The texts that reach the model."""
    texts, own = [], Side.read
    monkeypatch.setattr(
        Side, "read", lambda self, given, *rest: texts.extend(given) or own(self, given, *rest)
    )
    return texts


def test_a_score_by_hand(reranker, base, table):
    fit = reranker.fit
    query, document = (tiny.hidden_states(base, text)[0] for text in (QUERY, DOCUMENTS[0]))
    cosine = torch.cosine_similarity(query[-1].mean(0), document[-1].mean(0), 0)
    a, b = (
        torch.nn.functional.normalize(fit.transform(own[fit.parameters.layers[0], :, None]))
        for own in (query, document)
    )
    shares = np.array([table.counts[word] / table.total for word in QUERY.split()])
    weights = fit.parameters.weighting(np.log2(shares), np.zeros(3, bool), np.ones(3))
    assert weights[0] < weights[1] and not fit.parameters.discount
    matching = np.average((a @ b.T).amax(1)[1:-1].clamp(0, 1), weights=weights)
    expected = float(cosine) + fit.parameters.reranking.weight * matching
    assert reranker.predict(PAIRS[0]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "kind", ["dense", "routed encoders", "routed heads", "adapter", "cls", "truncated", *PROMPTS]
)
def test_the_first_term_is_the_models_own_cosine_also_once_saved(kind, base, other_base, tmp_path):
    if kind == "cls":
        encoder = SentenceTransformer(
            modules=[modules.Transformer(base), modules.Pooling(32, "cls")]
        )
    elif kind == "truncated":
        encoder = SentenceTransformer(base, truncate_dim=4)
    elif kind in PROMPTS:
        default = "query" if kind == "default" else None
        encoder = SentenceTransformer(
            base, prompts=dict(PROMPTS[kind]), default_prompt_name=default
        )
    else:
        encoder = build(kind, base, other_base)
    texts, reranker = [*DOCUMENTS, " ".join(tiny.sentences(30))], Reranker(encoder)
    assert reranker.settings.weight > 0
    reranker.save_pretrained(tmp_path)
    np.testing.assert_allclose(
        Reranker(tmp_path).predict(PAIRS), reranker.predict(PAIRS), atol=1e-5
    )
    reranker.settings = reranker.settings.model_copy(update={"weight": 0})
    expected = encoder.similarity(encoder.encode_query([QUERY]), encoder.encode_document(texts))[0]
    np.testing.assert_allclose(
        reranker.predict([(QUERY, text) for text in texts]), expected, atol=1e-5
    )


def test_rank_is_predict_in_order_and_no_pair_depends_on_another(reranker, base, table):
    scores = reranker.predict(PAIRS)
    alone = Reranker(base, frequencies=table, cache_megabytes=0)
    np.testing.assert_allclose([alone.predict([pair])[0] for pair in PAIRS], scores, atol=1e-5)
    hits = reranker.rank(QUERY, DOCUMENTS, top_k=3, return_documents=True)
    assert [hit["corpus_id"] for hit in hits] == np.argsort(-scores)[:3].tolist()
    assert hits[0] == {
        "corpus_id": scores.argmax(),
        "score": pytest.approx(scores.max()),
        "text": DOCUMENTS[scores.argmax()],
    }
    assert reranker.rank(QUERY, []) == [] and reranker.predict([]).shape == (0,)
    assert np.isfinite(reranker.predict([("", "a dog"), ("a dog", " ")])).all()


def test_prompts_give_the_same_however_they_are_given(base):
    own = Reranker(SentenceTransformer(base, prompts=dict(PROMPTS["prompts"])))
    given = Reranker(base, query_prompt="go: ", document_prompt="paper letter: ")
    np.testing.assert_allclose(own.predict(inputs=PAIRS), given.predict(PAIRS), atol=1e-5)
    best = own.rank(QUERY, DOCUMENTS, prompt_name="query", activation_fn=torch.sigmoid)[0]
    assert best["score"] == pytest.approx(1 / (1 + np.exp(-own.predict(PAIRS).max())))


def test_a_long_document_is_read_whole(reranker):
    start = "dog " * 124  # Two whole windows.
    with_it, without = reranker.predict([("walnut", start + "walnut"), ("walnut", start + "dog")])
    assert with_it > without + 1e-3


def test_each_document_runs_once_and_the_cache_is_bounded(base, read):
    roomy, tight = Reranker(base), Reranker(base, cache_megabytes=0.012)
    for reranker, is_kept in (roomy, True), (tight, False), (copy.deepcopy(roomy), True):
        read.clear()
        reranker.predict([*PAIRS, *(("a dog", text) for text in DOCUMENTS)])
        assert sorted(read) == sorted([QUERY, "a dog", *DOCUMENTS])
        read.clear()
        reranker.rank(QUERY, DOCUMENTS)
        assert (DOCUMENTS[0] not in read) == is_kept


def test_it_runs_under_the_cross_encoders_evaluator(reranker):
    order = [hit["corpus_id"] for hit in reranker.rank(QUERY, DOCUMENTS)]
    sample = {"query": QUERY, "positive": [DOCUMENTS[order[1]]], "documents": DOCUMENTS}
    assert CrossEncoderRerankingEvaluator([sample], name="a")(reranker)["a_mrr@10"] == 0.5


def test_it_saves_and_pushes_with_its_table_and_prompts(base, table, hub, tmp_path):
    reranker = Reranker(base, frequencies=table, query_prompt="go: ", document_prompt="paper: ")
    assert (
        reranker.signature != Reranker(base, frequencies=table, document_prompt="paper: ").signature
    )
    reranker.save_pretrained(tmp_path / "mine")
    reranker.push_to_hub("me/reranker", token=TOKEN, private=False, include_weights=True)
    assert b'Reranker("me/reranker")' in hub.repositories["models/me/reranker"].files()["README.md"]
    for loaded in Reranker(tmp_path / "mine"), Reranker("me/reranker"):
        assert loaded.signature == reranker.signature
        np.testing.assert_allclose(loaded.predict(PAIRS), reranker.predict(PAIRS), atol=1e-6)


@pytest.mark.parametrize(
    "pairs, message",
    [
        ([("a", "b"), ("a",)], "row 1"),
        ([("a", None)], "row 0"),
        ([("a" * 60_000, "b" * 60_000)], "limit"),
    ],
)
def test_bad_pairs(reranker, pairs, message):
    with pytest.raises(InputError, match=message):
        reranker.predict(pairs)


def test_a_real_model_finds_the_rare_word(pretrained):
    reranker = Reranker(pretrained("sentence-transformers/all-MiniLM-L6-v2"))
    texts = ["The river is high in spring.", "Beavers build dams from branches.", "We had lunch."]
    assert reranker.rank("Which animal builds dams?", texts)[0]["corpus_id"] == 1


def test_a_carried_threshold_finds_as_many_pairs(base, models):
    original, texts = SentenceTransformer(base), tiny.sentences(80)
    attached = attach(original, models["sentence"])

    def scores(model):
        vectors = model.encode(texts)
        return model.similarity(vectors, vectors).numpy()[np.triu_indices(80, 1)]

    threshold = float(np.quantile(scores(original), 0.9))
    carried = carry_threshold(original, attached, texts, threshold)
    found = (scores(original) > threshold).sum()
    assert (scores(attached) > carried).sum() == found != (scores(attached) > threshold).sum()
    with pytest.raises(InputError, match="Only 0 pairs"):
        carry_threshold(original, attached, texts, 1.5)
