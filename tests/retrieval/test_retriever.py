"""The models that a reranker takes, and saving it with them."""

import json
import shutil

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from hf_cosdisc import InputError, Reranker, attach
from tests.integrations.test_composite_models import build
from tests.retrieval.test_reranker import DOCUMENTS, PAIRS, QUERY, word_scores
from tests.support import tiny
from tests.support.hub_server import TOKEN
from tests.support.versions import before

PROMPTS = {"query": "go: ", "document": "paper letter: "}
OPTIONS = {
    "truncated": {"truncate_dim": 4},
    "prompts": {"prompts": PROMPTS},
    "passage": {"prompts": {"query": "go: ", "passage": "paper letter: "}},
    "default prompt": {"prompts": {"query": "go: "}, "default_prompt_name": "query"},
    **{name: {"similarity_fn_name": name} for name in ("dot", "euclidean", "manhattan")},
}
COMPOSITE = ["dense", "routed encoders", "routed heads", "adapter"]
OTHERS = ["cls", "max", "lasttoken", "short", "query length", "chat template", "static", "attached"]


def model_of(kind, base, other_base, folder):
    if kind in OPTIONS:
        return SentenceTransformer(base, **json.loads(json.dumps(OPTIONS[kind])))
    if kind in COMPOSITE:
        return build(kind, base, other_base)
    tokenizer, options = transformers.AutoTokenizer.from_pretrained(base), {}
    if kind == "static":
        return SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, embedding_dim=16)])
    if kind == "attached":
        return attach(SentenceTransformer(base))
    if kind == "query length":
        if before("sentence-transformers", "6"):
            pytest.skip("query_length is newer")
        options = {"query_length": 4}
    if kind == "chat template":
        base = str(shutil.copytree(base, folder))
        tokenizer.chat_template = "{% for m in messages %}king {{ m.content }} queen {% endfor %}"
        tokenizer.save_pretrained(base)
    pooling = kind if kind in ("cls", "max", "lasttoken") else "mean"
    encoder = SentenceTransformer(
        modules=[modules.Transformer(base, **options), modules.Pooling(32, pooling)]
    )
    if kind == "short":
        encoder.max_seq_length = 8
    return encoder


@pytest.mark.parametrize("kind", [*OPTIONS, *COMPOSITE, *OTHERS])
def test_the_first_term_is_the_models_own_also_once_saved(kind, base, other_base, table, tmp_path):
    encoder = model_of(kind, base, other_base, tmp_path / "model")
    texts, reranker = (
        [*DOCUMENTS, " ".join(tiny.sentences(30))],
        Reranker(encoder, frequencies=table),
    )
    pairs, words = [(QUERY, text) for text in texts], word_scores(reranker, QUERY, texts)
    expected = encoder.similarity(encoder.encode_query([QUERY]), encoder.encode_document(texts))[0]
    assert words.max() > 0
    np.testing.assert_allclose(reranker.predict(pairs) - words, expected, atol=1e-4)
    folder = reranker.save_pretrained(tmp_path / "saved")
    np.testing.assert_allclose(Reranker(folder).predict(pairs) - words, expected, atol=1e-4)
    is_named = kind in ("truncated", "prompts", "passage", "default prompt", "chat template")
    assert bool(list(folder.glob("model-*"))) != is_named
    assert not list(folder.rglob("adapter_config.json"))


@pytest.mark.parametrize("kind", [*COMPOSITE, "cls", "prompts", "dot"])
def test_contextual_matching_is_saved_too(kind, base, other_base, table, tmp_path):
    encoder = model_of(kind, base, other_base, tmp_path)
    reranker = Reranker(encoder, contextual=True, frequencies=table)
    reranker.save_pretrained(tmp_path)
    assert reranker.explain(*PAIRS[0]).contextual > 0
    np.testing.assert_allclose(
        Reranker(tmp_path).predict(PAIRS), reranker.predict(PAIRS), atol=1e-4
    )
    with pytest.raises(InputError, match="saved with contextual=True"):
        Reranker(tmp_path, contextual=False)


def test_the_weights_follow_the_scale_of_a_dot_product(base):
    def ranked(length):
        scaling = modules.Dense(32, 32, False, torch.nn.Identity(), length * torch.eye(32))
        layers = [modules.Transformer(base), modules.Pooling(32), modules.Normalize(), scaling]
        encoder = SentenceTransformer(modules=layers, similarity_fn_name="dot")
        return Reranker(encoder).predict(PAIRS)

    np.testing.assert_allclose(ranked(10), 100 * ranked(1), rtol=1e-4)


@pytest.mark.parametrize("backend", ["onnx", "openvino"])
def test_an_exported_model_scores_as_its_original(backend, base, table, reranker, tmp_path):
    pytest.importorskip("optimum.onnxruntime" if backend == "onnx" else "optimum.intel")
    exact = {"ov_config": {"INFERENCE_PRECISION_HINT": "f32"}} if backend == "openvino" else {}
    encoder = SentenceTransformer(base, backend=backend, model_kwargs=exact)
    exported = Reranker(encoder, frequencies=table)
    np.testing.assert_allclose(exported.predict(PAIRS), reranker.predict(PAIRS), atol=1e-3)
    loaded = Reranker(exported.save_pretrained(tmp_path))
    assert loaded.retriever.encoder.backend == backend
    np.testing.assert_allclose(loaded.predict(PAIRS), reranker.predict(PAIRS), atol=1e-2)
    with pytest.raises(InputError, match='backend="torch"'):
        Reranker(encoder, contextual=True)


def test_prompts_give_the_same_however_they_are_given(base):
    in_model = Reranker(SentenceTransformer(base, prompts=dict(PROMPTS)))
    given = Reranker(base, query_prompt="go: ", document_prompt="paper letter: ")
    scores = in_model.predict(inputs=PAIRS)
    np.testing.assert_allclose(given.predict(PAIRS), scores, atol=1e-5)
    np.testing.assert_allclose(in_model.predict(PAIRS, prompt_name="query"), scores, atol=1e-5)
    assert not np.allclose(in_model.predict(PAIRS, prompt="dog: "), scores, atol=1e-3)


def test_another_dtype_leaves_the_users_model_alone(encoder, reranker, table):
    halved = Reranker(encoder, frequencies=table, dtype="bfloat16")
    assert halved.signature.endswith("dtype:bfloat16") and encoder.dtype == torch.float32
    np.testing.assert_allclose(halved.predict(PAIRS), reranker.predict(PAIRS), atol=0.03)


def test_it_saves_and_pushes_with_its_table_and_prompts(base, other_base, table, hub, tmp_path):
    reranker = Reranker(base, frequencies=table, query_prompt="go: ", document_prompt="paper: ")
    unprompted = Reranker(base, frequencies=table, document_prompt="paper: ")
    assert reranker.signature != unprompted.signature
    reranker.save_pretrained(tmp_path / "mine")
    reranker.push_to_hub("me/reranker", token=TOKEN, private=False, include_weights=True)
    assert b'Reranker("me/reranker")' in hub.repositories["models/me/reranker"].files()["README.md"]
    for loaded in Reranker(tmp_path / "mine"), Reranker("me/reranker"):
        assert loaded.signature == reranker.signature
        np.testing.assert_allclose(loaded.predict(PAIRS), reranker.predict(PAIRS), atol=1e-6)
    with pytest.raises(InputError, match="for another model"):
        Reranker(tmp_path / "mine", base_model=SentenceTransformer(other_base))


def test_a_cross_encoder_is_refused_as_what_it_is(base, tmp_path):
    model = CrossEncoder(base, num_labels=1)
    model.save(str(tmp_path / "new"))
    model.model.save_pretrained(shutil.copytree(base, tmp_path / "old"))
    for given in model, tmp_path / "new", tmp_path / "old":
        with pytest.raises(InputError, match=r"is a (CrossEncoder|cross-encoder)"):
            Reranker(given)


@pytest.mark.parametrize("kind", ["MultiVectorEncoder", "SparseEncoder"])
def test_other_encoders_are_refused_as_what_they_are(kind, base, tmp_path):
    if not hasattr(sentence_transformers, kind):
        pytest.skip(f"{kind} is newer")
    model = getattr(sentence_transformers, kind)(base)
    model.save(str(tmp_path), create_model_card=False)
    for given in model, tmp_path:
        with pytest.raises(InputError, match=f"is a {kind}"):
            Reranker(given)
