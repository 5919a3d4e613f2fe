"""Models that the caller passes in: cast, quantised, offloaded, adapted, or trained later."""

import accelerate
import numpy as np
import peft
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from hf_cosdisc import CosDisc, DiscountTrainer, attach
from tests.support import tiny

USES, TEXTS = tiny.sides(tiny.word_pairs(20))[0], tiny.sentences(5)
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(torch.ao.quantization|quantize_per_tensor)")


@pytest.fixture
def network(base):
    return transformers.AutoModel.from_pretrained(base)


@pytest.fixture
def tokenizer(base):
    return transformers.AutoTokenizer.from_pretrained(base)


def quantised(model):
    return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})


def test_a_bfloat16_model_is_not_copied(network, tokenizer):
    model = CosDisc.plain(network.bfloat16(), tokenizer=tokenizer)
    weights = zip(model.backbone.network.module.parameters(), network.parameters(), strict=True)
    assert all(ours.data_ptr() == theirs.data_ptr() for ours, theirs in weights)
    assert model.signature.endswith("dtype:bfloat16")


def test_an_offloaded_model_keeps_its_fit(network, tokenizer, saved, model, tmp_path):
    accelerate.disk_offload(network, tmp_path, torch.device("cpu"))
    offloaded = CosDisc.from_pretrained(saved, base_model=network, tokenizer=tokenizer)
    np.testing.assert_allclose(offloaded.encode(USES), model.encode(USES), atol=1e-5)
    assert all(weights.is_meta for weights in network.parameters())


def test_a_quantised_model_runs_as_it_is(network, tokenizer, base):
    small = quantised(network).train()
    encoded = CosDisc.plain(small, tokenizer=tokenizer).encode(USES)
    assert 0.9 < (encoded * CosDisc.plain(base).encode(USES)).sum(1).min() < 1 - 1e-5
    assert small.training


@pytest.mark.parametrize("kind", ["word", "sentence"])
def test_an_attached_model_can_be_quantised(base, models, kind):
    model, texts = (
        attach(SentenceTransformer(base, device="cpu"), models[kind]),
        USES if kind == "word" else TEXTS,
    )
    small = quantised(model)
    assert not any(isinstance(module, torch.nn.Linear) for module in small.modules())
    assert 1e-5 < abs(small.encode(texts) - model.encode(texts)).max() < 0.2


@pytest.mark.parametrize("kind", ["word", "sentence"])
def test_training_the_original_is_noticed(base, models, kind):
    original, texts = SentenceTransformer(base, device="cpu"), USES if kind == "word" else TEXTS
    sharing = attach(original, models[kind]), CosDisc.plain(original, level=kind)
    original(original.preprocess(TEXTS))["sentence_embedding"][:, 0].sum().backward()
    torch.optim.SGD(original.parameters(), 0.01).step()
    for model in sharing:
        with pytest.raises(ValueError, match="has been trained since"):
            model.encode(texts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_weight_changed_in_place_is_noticed(network, tokenizer, dtype):
    model = CosDisc.plain(network.to(dtype), tokenizer=tokenizer)
    expected = model.encode(USES)
    network.load_state_dict(network.state_dict())  # A write that changes nothing.
    np.testing.assert_array_equal(model.encode(USES), expected)
    with torch.no_grad():
        network.embeddings.word_embeddings.weight[0, 1] += 1  # The sample skips this one.
    for _ in range(2):
        with pytest.raises(ValueError, match="has been trained since"):
            model.encode(USES)


def test_a_copy_in_another_dtype_outlives_training_of_the_original(network, tokenizer):
    model = CosDisc.plain(network, tokenizer=tokenizer, dtype="bfloat16")
    expected = model.encode(USES)
    with torch.no_grad():
        network.embeddings.word_embeddings.weight += 1
    np.testing.assert_array_equal(model.encode(USES), expected)


def test_a_model_made_in_inference_mode_runs(network, tokenizer, base):
    with torch.inference_mode():
        frozen = CosDisc.plain(network.double().float(), tokenizer=tokenizer)
        loaded = CosDisc.plain(base)
    np.testing.assert_allclose(frozen.encode(USES), loaded.encode(USES), atol=1e-6)


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_peft_model_is_fitted_as_it_acts(network, tokenizer, base, table, tmp_path, wrapped):
    config = peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False)
    if wrapped:
        network = peft.get_peft_model(network, config)
    else:
        network.add_adapter(config)
    inputs, before = tokenizer("the river bank", return_tensors="pt"), repr(network)
    expected = torch.nn.functional.normalize(network.eval()(**inputs)[0][0, 3], dim=0).detach()

    def fitted(model):
        options = {"frequencies": table, "cache": tmp_path / "cache", "tokenizer": tokenizer}
        return DiscountTrainer(model, tiny.word_pairs(60), **options).train()

    adapted = fitted(network)
    encoded = CosDisc.plain(adapted).encode("the river <t>bank</t>")[0]
    np.testing.assert_allclose(encoded, expected, atol=1e-5)
    loaded = CosDisc.from_pretrained(adapted.save_pretrained(tmp_path / "fit"))
    np.testing.assert_allclose(loaded.encode(USES), adapted.encode(USES), atol=1e-6)
    assert repr(network) == before
    network.disable_adapter_layers() if wrapped else network.disable_adapters()
    assert fitted(network).signature == fitted(base).signature != adapted.signature
