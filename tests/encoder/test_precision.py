"""dtype="int8" and dtype="auto", against float32."""

import copy
import pickle
import platform

import evaluate
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from hf_cosdisc import METRIC_PATH, CosDisc, DiscountTrainer, InputError, Reranker, Tuning
from hf_cosdisc.encoder.int8 import Int8Linear
from hf_cosdisc.encoder.loading import choose_dtype
from hf_cosdisc.encoder.network import PER_TOKEN_LAYERS
from tests.support import tiny

pytestmark = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="int8 needs an x86 processor"
)
USES = [f"{text} <t>bank</t>" for text in tiny.sentences(30)]
TEXTS = tiny.sides(tiny.text_pairs(10))
INT8 = {"dtype": "int8", "device": "cpu"}
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}


def is_near_but_not_float(actual, expected, tolerance):
    return 1e-5 < np.abs(np.asarray(actual) - expected).max() < tolerance


@pytest.mark.parametrize("kind", PER_TOKEN_LAYERS)
def test_each_family_stays_close_and_a_row_ignores_the_others(base, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    network = tiny.wide_model(kind, len(tokenizer), initializer_range=0.05)
    model = CosDisc.plain(network, tokenizer=tokenizer, **INT8)
    vectors = model.encode(USES)
    assert is_near_but_not_float(
        vectors, CosDisc.plain(network, tokenizer=tokenizer).encode(USES), 0.03
    )
    np.testing.assert_allclose(model.encode(USES[:8], batch_size=1), vectors[:8], atol=1e-6)
    texts, of_texts = tiny.sentences(30), CosDisc.plain(model, level="sentence")
    alone = of_texts.encode(texts, batch_size=1)
    np.testing.assert_allclose(alone, of_texts.encode(texts), atol=1e-6)
    assert not any(isinstance(module, Int8Linear) for module in network.modules())


@torch.no_grad()
@pytest.mark.parametrize("seed", range(3))
def test_a_layer_survives_large_dimensions_and_tokens_unlike_the_sample(seed):
    torch.manual_seed(seed)
    layer, inputs = torch.nn.Linear(256, 64).requires_grad_(False), torch.randn(400, 256)
    inputs[:, 3] = 30 * inputs[:, 3] + 200
    quantised, later = Int8Linear(layer, inputs[:300]), inputs[300:]
    later[0], later[1] = later[0] * 1000, 0
    errors = (quantised(later) - layer(later)).norm(dim=1) / layer(later).norm(dim=1)
    assert errors[0] < 0.05 and errors[2:].max() < 0.005 and errors.isfinite().all()


def test_a_processor_without_vnni_does_not_overflow(python):
    script = """
import torch
from hf_cosdisc.encoder.int8 import Int8Linear
from hf_cosdisc.encoder.loading import choose_dtype
torch.manual_seed(0)
layer, x = torch.nn.Linear(256, 64).requires_grad_(False), torch.randn(99, 256).sign()
layer.weight.sign_()
print(float((Int8Linear(layer, x)(x) - layer(x)).norm() / layer(x).norm()))
print(choose_dtype("auto", torch.device("cpu")))
"""
    error, automatic = python("-c", script, **AVX2).stdout.split()
    assert float(error) < 0.02 and automatic == "torch.float32"


@pytest.mark.parametrize(
    ("generation", "expected"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)]
)
def test_auto_takes_what_a_gpu_really_has(generation, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert choose_dtype("auto", torch.device("cuda")) == expected


def test_the_signature_names_the_precision(saved, model):
    assert CosDisc.from_pretrained(saved, **INT8).signature.endswith("dtype:int8")
    automatic = CosDisc.from_pretrained(saved, dtype="auto")
    weights = next(automatic.backbone.network.module.parameters())
    assert automatic.signature.endswith(f"dtype:{str(weights.dtype).removeprefix('torch.')}")


def test_it_is_saved_in_float32_and_can_be_copied(saved, model, tmp_path):
    quantised = CosDisc.from_pretrained(saved, **INT8)
    vectors = quantised.encode(USES)
    for other in copy.deepcopy(quantised), pickle.loads(pickle.dumps(quantised)):
        np.testing.assert_array_equal(other.encode(USES), vectors)
    quantised.save_pretrained(tmp_path, include_weights=True)
    np.testing.assert_array_equal(
        CosDisc.from_pretrained(tmp_path).encode(USES), model.encode(USES)
    )


def test_cached_states_are_kept_apart_from_those_of_float32(saved, tmp_path):
    def encode(**options):
        model = CosDisc.from_pretrained(saved, **options)
        return CosDisc(model.backbone.distributed(tmp_path), model.fit).encode(USES)

    assert is_near_but_not_float(encode(device="cpu"), encode(**INT8), 0.1)


def test_the_metric_and_the_command_take_it(saved, cosdisc, tmp_path):
    exact = evaluate.load(METRIC_PATH, model=saved, cache_dir=tmp_path)
    rows = {"predictions": TEXTS[0], "references": TEXTS[1]}
    result = evaluate.load(METRIC_PATH, model=saved, cache_dir=tmp_path, **INT8).compute(**rows)
    assert is_near_but_not_float(result["f1"], exact.compute(**rows)["f1"], 0.03)
    assert "int8" in result["hashcode"]
    options = "-m", saved, "--dtype", "int8", "--device", "cpu", "--json"
    assert "dtype:int8" in cosdisc("compare", *USES[:2], *options).stdout


def test_the_reranker_takes_it_and_leaves_the_encoder_alone(base):
    encoder, pairs = SentenceTransformer(base), [("a dog", text) for text in tiny.sentences(20)]
    expected, reranker = Reranker(encoder), Reranker(encoder, **INT8)
    documents = [document for _, document in pairs]
    vectors = reranker.retriever.vectors(documents, "document", "")
    assert is_near_but_not_float(vectors, encoder.encode(documents), 0.1)
    alone = torch.cat([reranker.retriever.vectors([text], "document", "") for text in documents])
    np.testing.assert_allclose(alone, vectors, atol=1e-6)
    assert np.corrcoef(reranker.predict(pairs), expected.predict(pairs))[0, 1] > 0.99
    assert not any(isinstance(module, Int8Linear) for module in encoder.modules())


def test_the_reranker_ignores_how_the_tokenizer_was_last_set(base):
    def vectors():
        return Reranker(encoder, **INT8).retriever.vectors(TEXTS[0], "document", "")

    encoder = SentenceTransformer(base)
    expected, backend = vectors(), encoder.tokenizer.backend_tokenizer
    backend.enable_padding(length=64)  # As MiniLM's files have it, until the first call.
    backend.enable_truncation(8)
    np.testing.assert_array_equal(vectors(), expected)
    assert backend.padding and backend.truncation


def test_a_contextual_rerankers_row_ignores_the_others(base, tmp_path):
    inputs = ["input_ids", "attention_mask"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, model_input_names=inputs)
    network = tiny.wide_model("modernbert", len(tokenizer), initializer_range=0.05)
    network.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    reranker = Reranker(tmp_path, contextual=True, cache_megabytes=0, **INT8)
    pairs = [("a dog", text) for text in tiny.sentences(20)]
    alone = [reranker.predict(pair) for pair in pairs]
    np.testing.assert_allclose(reranker.predict(pairs), alone, atol=2e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("part", ["encoder.layer.0.output.dense", "encoder.layer.0.attention.self"])
def test_a_callers_hook_runs_however_little_it_changes(base, part, dtype):
    tokenizer, calls = transformers.AutoTokenizer.from_pretrained(base), []
    network = tiny.wide_model("bert", len(tokenizer))
    network.get_submodule(part).register_forward_hook(lambda *_: calls.append(part))
    model = CosDisc.plain(network, tokenizer=tokenizer, dtype=dtype, device="cpu")
    calls.clear()
    model.encode(USES[:1])
    assert calls == [part]


def test_transformers_own_hooks_cost_no_speed(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    network = tiny.wide_model("bert", len(tokenizer))
    network(torch.tensor([[2, 3]]), output_hidden_states=True)
    assert CosDisc.plain(network, tokenizer=tokenizer, device="cpu").backbone.network.skips_padding


def test_a_tuned_fit_runs_in_int8_but_is_not_tuned_in_it(base, table, tmp_path):
    pairs = tiny.word_pairs(120)
    options = {"method": "tuned", "tuning": Tuning(epochs=0.5), "frequencies": table}
    with pytest.raises(InputError, match="Tuning needs a float"):
        DiscountTrainer(base, pairs, **options, **INT8).train()
    tuned = DiscountTrainer(base, pairs, **options).train()
    tuned.save_pretrained(tmp_path)
    quantised = CosDisc.from_pretrained(tmp_path, **INT8)
    assert is_near_but_not_float(quantised.encode(USES), tuned.encode(USES), 0.1)


def test_another_family_is_refused(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    with pytest.raises(InputError, match=r'^dtype="int8" does not suit this albert model'):
        CosDisc.plain(tiny.wide_model("albert", len(tokenizer)), tokenizer=tokenizer, **INT8)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_gpu_is_refused(saved):
    with pytest.raises(InputError, match='needs device="cpu"'):
        CosDisc.from_pretrained(saved, dtype="int8")


def test_berts_scores_move_by_under_a_hundredth(bert):
    uses = ["She sat on the <t>bank</t> of the river.", "The <t>bank</t> raised its rates."]
    uses += ["<t>Take</t> the book to the library.", "Can you <t>take</t> these boxes upstairs?"]
    exact = bert.encode(uses)
    vectors = CosDisc.from_pretrained("google-bert/bert-base-uncased", **INT8).encode(uses)
    assert 0 < np.abs(vectors @ vectors.T - exact @ exact.T).mean() < 0.01
