import copy
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

from hf_cosdisc import CosDisc
from hf_cosdisc.encoder.network import PER_TOKEN_LAYERS, Network
from tests.support import tiny

USES = tiny.sides(tiny.word_pairs(20))[0]


def cached(model, folder):
    return CosDisc(model.backbone.distributed(folder), model.fit)


@pytest.fixture
def runs(monkeypatch):
    """The inputs that go through the model."""
    seen, run = [], Network.__call__
    monkeypatch.setattr(
        Network, "__call__", lambda s, batch, *a, **k: seen.extend(batch) or run(s, batch, *a, **k)
    )
    return seen


def test_each_distinct_text_runs_once(model, runs):
    text = "The bank by the river bank."
    vectors = model.encode([(text, (4, 8)), (text, (22, 26)), "a <t>dog</t>", "a <t>dog</t>"])
    assert len(runs) == 2
    assert not np.allclose(vectors[0], vectors[1], atol=1e-3)


def test_the_callers_model_and_tokenizer_are_not_altered(base):
    network = transformers.AutoModelForMaskedLM.from_pretrained(base).train()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        base, padding_side="left", pad_token=None
    )
    before = repr(network), copy.deepcopy(network.state_dict()), tokenizer("a [SEP]")
    vectors = CosDisc.plain(network, tokenizer=tokenizer).encode(USES)
    CosDisc.plain(network, tokenizer=tokenizer, dtype="bfloat16").encode(USES)
    np.testing.assert_allclose(vectors, CosDisc.plain(base).encode(USES), atol=1e-6)
    assert network.training and all(p.requires_grad for p in network.parameters())
    assert (repr(network), tokenizer("a [SEP]")) == (before[0], before[2])
    torch.testing.assert_close(network.state_dict(), before[1], rtol=0, atol=0)


@pytest.mark.parametrize("kind", [*PER_TOKEN_LAYERS, "albert", "convbert"])
def test_architectures_match_a_plain_forward_pass(base, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    network = tiny.wide_model(kind, len(tokenizer), initializer_range=0.2)
    encoder = network.eval().get_encoder() if kind in ("bart", "t5") else network.eval()
    for text, others in ("the river bank.", USES), ("the river bank" + " dog" * 59, []):
        inputs = tokenizer(text, return_tensors="pt")["input_ids"]
        output = encoder(input_ids=inputs, output_hidden_states=True)
        states = {2: output.hidden_states[2], 4: output.last_hidden_state}
        for layer in (2, 4):
            model = CosDisc.plain(network, tokenizer=tokenizer, layer=layer)
            expected = torch.nn.functional.normalize(states[layer][0, 3], dim=0).detach()
            vector = model.encode([(text, "bank"), *others])[0]
            np.testing.assert_allclose(vector, expected, atol=1e-4)
    assert bool(model.backbone.network._blocks) == (kind in PER_TOKEN_LAYERS)
    if model.backbone.device.type == "cpu":
        like_bert = ("bart", "bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")
        assert model.backbone.network.skips_padding == (kind in like_bert)
    assert model.backbone.network.is_causal == (
        kind in ("gpt2", "llama", "mistral", "qwen2", "qwen3")
    )


def test_a_bert_that_is_a_decoder_keeps_its_mask(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    network = tiny.wide_model("bert", len(tokenizer), is_decoder=True)
    model = CosDisc.plain(network, tokenizer=tokenizer, dtype="bfloat16")
    first, second = model.encode(["the <t>bank</t> failed", "the <t>bank</t> sat"])
    np.testing.assert_array_equal(first, second)


def test_the_cache_is_reused_and_cannot_go_stale(base, tmp_path, runs):
    network = transformers.AutoModel.from_pretrained(base)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)

    def encode():
        model = cached(CosDisc.plain(network, tokenizer=tokenizer), tmp_path)
        runs.clear()
        return model.encode(USES), len(runs)

    (first, ran), (second, ran_again) = encode(), encode()
    assert (ran, ran_again) == (20, 0)
    np.testing.assert_array_equal(first, second)
    network.encoder.layer[0].output.dense.weight.data[3, 5] += 1
    assert encode()[1] == 20


def test_a_damaged_cache_costs_time_only(model, tmp_path):
    expected = cached(model, tmp_path).encode(USES)
    for file in tmp_path.iterdir():
        file.write_bytes(b"damaged" * 100)
    np.testing.assert_array_equal(cached(model, tmp_path).encode(USES), expected)


def test_a_few_damaged_bytes_anywhere_in_the_cache_are_mended(model, tmp_path, runs):
    shared = cached(model, tmp_path)
    expected, (file,), choose = shared.encode(USES), tmp_path.iterdir(), random.Random(0)
    whole, remade = file.read_bytes(), 0
    schema = whole.index(b"CREATE TABLE")
    for place in [
        *range(0, 112, 3),
        *range(schema - 24, schema + 56, 3),
        *range(4096, len(whole), 211),
    ]:
        file.write_bytes(whole[:place] + choose.randbytes(3) + whole[place + 3 :])
        runs.clear()
        np.testing.assert_allclose(shared.encode(USES), expected, atol=1e-6)
        remade += bool(runs)
        shared.encode(USES)  # Damage that shows only on writing takes one more run.
        runs.clear()
        np.testing.assert_allclose(shared.encode(USES), expected, atol=1e-6)
        assert not runs, place
    assert remade > 40


def test_bfloat16_keeps_the_fit_and_stays_close(saved, model):
    half = CosDisc.from_pretrained(saved, dtype="bfloat16")
    assert half.encode(USES).dtype == np.float32
    np.testing.assert_allclose(half.encode(USES), model.encode(USES), atol=0.05)
    assert half.signature == model.signature.replace("float32", "bfloat16")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("level", ["word", "sentence", "tokens"])
def test_cuda_is_chosen_and_agrees_with_the_cpu(saved, level):
    sides = tiny.sides(tiny.word_pairs(20) if level == "word" else tiny.text_pairs(20))
    gpu, cpu = (CosDisc.from_pretrained(saved, level=level, device=d) for d in (None, "cpu"))
    assert gpu.backbone.device.type == "cuda"
    np.testing.assert_allclose(gpu.compare(*sides).score, cpu.compare(*sides).score, atol=1e-4)
    if level != "tokens":
        assert gpu.encode(sides[0], convert_to_tensor=True).is_cuda


def test_a_model_that_needs_more_than_text_is_refused(base):
    sides = {f"{side}_config": tiny.SIZE for side in ("text", "vision")}
    clip = transformers.CLIPModel(transformers.CLIPConfig(**sides))
    with pytest.raises(ValueError, match="no hidden states for text alone"):
        CosDisc.plain(clip, tokenizer=transformers.AutoTokenizer.from_pretrained(base))


def test_the_shortcuts_are_on_for_bert(bert):
    """Its fit reads layer 11: the twelfth never runs, and most of the eleventh serves one token."""
    use, tokens, width = "She sat on the <t>bank</t> of the river.", 11, 768
    with torch.profiler.profile(record_shapes=True) as profile:
        bert.encode(use)
    rows = [
        math.prod(event.input_shapes[0]) // width
        for event in profile.events()
        if event.name in ("aten::linear", "mkldnn::_linear_pointwise")
        and event.input_shapes[1][:2] == [4 * width, width]
    ]
    assert rows == [tokens] * 10 + [1]


def test_the_quick_kernel_is_off_when_torch_is_told_so(bert):
    with torch.backends.mkldnn.flags(enabled=False), torch.profiler.profile() as profile:
        bert.encode("a <t>bank</t>")
    names = {event.name for event in profile.events()}
    assert "aten::linear" in names and "mkldnn::_linear_pointwise" not in names


def test_the_cache_keeps_to_its_limit(model, other_base, tmp_path, monkeypatch):
    cached(CosDisc.plain(other_base), tmp_path).encode(USES)
    (other,), unrelated = tmp_path.iterdir(), tmp_path / "mine.sqlite"
    unrelated.write_text("not ours")
    monkeypatch.setenv("COSDISC_CACHE_GB", "0.0002")
    uses = tiny.sides(tiny.word_pairs(2000))[0]
    np.testing.assert_allclose(cached(model, tmp_path).encode(uses), model.encode(uses), atol=1e-5)
    assert unrelated.exists() and not other.exists()
    assert 0 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 200_000


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="torch lacks OpenMP")
def test_passes_run_side_by_side_and_leave_torchs_threads_alone(base, two_threads, monkeypatch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = CosDisc.plain(tiny.wide_model("bert", len(tokenizer)), tokenizer=tokenizer)
    alone, run, shares = np.concatenate(list(map(model.encode, USES))), Network.__call__, []

    def counted(*arguments):
        shares.append(torch.get_num_threads())
        return run(*arguments)

    monkeypatch.setattr(Network, "__call__", counted)
    np.testing.assert_allclose(model.encode(USES, batch_size=2), alone, atol=1e-6)
    assert set(shares) == {1}
    monkeypatch.setattr(Network, "__call__", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.encode(USES, batch_size=2)
    with ThreadPoolExecutor() as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 2
