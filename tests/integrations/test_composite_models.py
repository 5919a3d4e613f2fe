"""Sentence models that are more than a Transformer and its Pooling, and unusual encoders."""

import numpy as np
import peft
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from hf_cosdisc import CosDisc, DiscountTrainer, attach, load_sentence_transformer
from hf_cosdisc.formula.matching import Weighting
from tests.support import tiny
from tests.support.versions import before

TEXTS, USES = tiny.sentences(6), tiny.sides(tiny.word_pairs(6))[0]


def build(kind, base, other_base):
    def pooled(folder):
        return [modules.Transformer(folder), modules.Pooling(32)]

    def routed(query, document):
        return modules.Router.for_query_document(query, document)

    torch.manual_seed(0)
    layers = {
        "dense": lambda: [
            *pooled(base),
            modules.Dense(32, 24),
            modules.Dense(24, 8),
            modules.Normalize(),
        ],
        "routed encoders": lambda: [routed(pooled(other_base), pooled(base))],
        "routed heads": lambda: [
            *pooled(base),
            routed([modules.Dense(32, 8)], [modules.Dense(32, 8)]),
        ],
        "adapter": lambda: pooled(base),
    }
    model = SentenceTransformer(modules=layers[kind](), device="cpu")
    if kind == "adapter":
        model.add_adapter(
            peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False)
        )
    return model


@pytest.fixture(params=["dense", "routed encoders", "routed heads", "adapter"])
def original(request, base, other_base):
    return build(request.param, base, other_base)


def units(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_with_no_correction_it_is_the_original(original, tmp_path):
    original.save(str(tmp_path), create_model_card=False)
    sources = [tmp_path, original]
    if (tmp_path / "adapter_config.json").exists() and before("transformers", "5"):
        sources = [original]  # sentence-transformers cannot load that folder either.
    for source in sources:
        plain = CosDisc.plain(source, level="sentence")
        np.testing.assert_allclose(plain.encode(TEXTS), units(original.encode(TEXTS)), atol=1e-5)
    attached = attach(original, plain)
    for task in "encode_query", "encode_document":
        expected = units(getattr(original, task)(TEXTS))
        np.testing.assert_allclose(getattr(attached, task)(TEXTS), expected, atol=1e-5)


def test_one_line_attaches_saves_and_loads(original, tmp_path):
    attached, alone = attach(original), CosDisc.from_pretrained(original, level="sentence")
    expected = attached.encode(TEXTS)
    assert abs(expected - units(original.encode(TEXTS))).max() > 1e-3
    attached.save(str(tmp_path / "attached"))
    alone.save_pretrained(tmp_path / "fit", include_weights=True)
    loaded = load_sentence_transformer(tmp_path / "attached")
    fits = (CosDisc.from_pretrained(tmp_path / name) for name in ("attached", "fit"))
    for variant in alone, loaded, attach(attached), *fits:
        np.testing.assert_allclose(variant.encode(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(loaded.encode_query(TEXTS), attached.encode_query(TEXTS), atol=1e-5)
    words = attach(original, level="word").encode(USES)
    np.testing.assert_allclose(words, CosDisc.from_pretrained(original).encode(USES), atol=1e-5)


def test_the_weights_apply_before_the_dense_modules(base, table):
    original = build("dense", base, None)
    plain = CosDisc.plain(original, level="sentence", frequencies=table)
    weighted = CosDisc(plain.backbone, plain.fit.with_parameters(weighting=Weighting(1e9, 0, 0)))
    pooled = tiny.hidden_states(base, "the dog.")[0][-1, 1:3].mean(0)
    expected = original[3](original[2]({"sentence_embedding": pooled[None]}))["sentence_embedding"]
    np.testing.assert_allclose(
        weighted.encode("the dog."), units(expected.detach().numpy()), atol=1e-5
    )
    fit = DiscountTrainer(original, tiny.text_pairs(60), level="sentence", steps=1).train()
    np.testing.assert_allclose(attach(original, fit).encode(TEXTS), fit.encode(TEXTS), atol=1e-5)


def test_under_cls_pooling_it_says_that_it_can_do_nothing(base, caplog):
    original = SentenceTransformer(modules=[modules.Transformer(base), modules.Pooling(32, "cls")])
    np.testing.assert_allclose(
        attach(original).encode(TEXTS), units(original.encode(TEXTS)), atol=1e-5
    )
    assert "can do nothing" in caplog.text


@pytest.mark.parametrize("kind", ["opt", "t5gemma", "t5gemma encoder"])
def test_unusual_encoders(base, tmp_path, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    size = tiny.SIZE | {"vocab_size": len(tokenizer), "pad_token_id": 0}
    half = size | {"num_key_value_heads": 2, "head_dim": 8}
    if kind == "opt":  # As OPT-350m, whose last layer is narrower than the others.
        config = transformers.OPTConfig(
            ffn_dim=64, word_embed_proj_dim=16, do_layer_norm_before=False, **size
        )
        network = encoder = transformers.OPTModel(config).eval()
    else:
        whole = kind == "t5gemma"
        config = transformers.T5GemmaConfig(
            encoder=half, decoder=half, is_encoder_decoder=whole, vocab_size=len(tokenizer)
        )
        network = (transformers.T5GemmaModel if whole else transformers.T5GemmaEncoderModel)(
            config
        ).eval()
        encoder = network.encoder
    for part in network, tokenizer:
        part.save_pretrained(tmp_path)
    states = encoder(input_ids=tokenizer("the river bank", return_tensors="pt")["input_ids"])[0][0]
    encoded = CosDisc.plain(tmp_path).encode(["the river <t>bank</t>", *USES])[:1]
    np.testing.assert_allclose(encoded, units(states[3:4].detach().numpy()), atol=1e-5)
    for level, rows in (
        ("word", tiny.word_pairs(60)),
        ("sentence", tiny.text_pairs(60)),
        ("tokens", tiny.text_pairs(60)),
    ):
        trained = DiscountTrainer(tmp_path, rows, rows, level=level, steps=1).train()
        for model in trained, CosDisc.from_pretrained(tmp_path, level=level):
            first = tiny.sides(rows)[0]
            assert model.compare(first, first).cosine == pytest.approx(1, abs=1e-4)


def test_the_dense_modules_are_neither_lost_nor_changed_silently(base):
    original = build("dense", base, None)
    attached = attach(original)
    with pytest.raises(ValueError, match="Attach the original"):
        attach(attach(original, level="word"), level="sentence")
    original[2].linear.weight.data += 0.1
    with pytest.raises(ValueError, match="has been trained since"):
        attached.encode(TEXTS)


def test_an_adapter_on_its_own_is_named_as_one(base, tmp_path):
    network = transformers.AutoModel.from_pretrained(base)
    peft.get_peft_model(network, peft.LoraConfig(target_modules=["query"])).save_pretrained(
        tmp_path
    )
    for load in CosDisc.from_pretrained, CosDisc.plain:
        with pytest.raises(ValueError, match="PEFT adapter without its model"):
            load(tmp_path)
