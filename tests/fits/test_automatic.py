"""A model with no fit gets an automatic one at its first load."""

import shutil
from pathlib import Path

import evaluate
import numpy as np
import pytest
import transformers
from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer

from hf_cosdisc import METRIC_PATH, CosDisc, Reranker, attach
from hf_cosdisc.fits import automatic
from tests.support import tiny

WORDS, TEXTS = tiny.sides(tiny.word_pairs(5)), tiny.sides(tiny.text_pairs(5))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COSDISC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("level", ["word", "sentence", "tokens"])
def test_it_is_made_once_and_says_so(base, caplog, monkeypatch, tmp_path, level):
    model, pairs = CosDisc.from_pretrained(base, level=level), WORDS if level == "word" else TEXTS
    assert [record.message.count("reference text") for record in caplog.records] == [1]
    scores = model.compare(*pairs).score
    assert not np.allclose(
        scores, CosDisc.plain(base, level=level).compare(*pairs).score, atol=1e-3
    )
    monkeypatch.setattr(automatic, "fit_unlabelled", None)
    copy = shutil.copytree(base, tmp_path / "copy")
    for name in copy, model.save_pretrained(tmp_path / "fit"):
        again = CosDisc.from_pretrained(name, level=level)
        assert again.signature == model.signature
        np.testing.assert_array_equal(again.compare(*pairs).score, scores)


def test_every_route_gets_the_same_fit(base, cosdisc):
    tokens, sentences = (
        CosDisc.from_pretrained(base, level=level) for level in ("tokens", "sentence")
    )
    result = evaluate.load(METRIC_PATH, model=base).compute(
        predictions=TEXTS[0], references=TEXTS[1]
    )
    assert result["signature"] == tokens.signature
    vectors = attach(SentenceTransformer(base)).encode(TEXTS[0])
    np.testing.assert_allclose(vectors, sentences.encode(TEXTS[0]), atol=1e-5)
    done = cosdisc("compare", "a dog", "a cat", "-m", base, "--level", "sentence")
    assert sentences.signature in done.stdout


def test_other_arithmetic_gives_the_same_signature_and_scores(base, cache, monkeypatch):
    first = CosDisc.from_pretrained(base)
    shutil.rmtree(cache)
    monkeypatch.setattr("hf_cosdisc.encoder.states._ACCELERATOR", (200, 10))
    second = CosDisc.from_pretrained(base)
    assert first.signature == second.signature
    np.testing.assert_allclose(first.compare(*WORDS).score, second.compare(*WORDS).score, atol=1e-4)


def test_a_model_tuned_in_memory_gets_its_own(base, tmp_path):
    network = transformers.AutoModel.from_pretrained(base)
    network.encoder.layer[1].output.dense.weight.data *= 1.5
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    stored, tuned = (
        CosDisc.from_pretrained(base),
        CosDisc.from_pretrained(network, tokenizer=tokenizer),
    )
    assert not np.allclose(tuned.fit.transform.mean, stored.fit.transform.mean, atol=1e-3)
    loaded = CosDisc.from_pretrained(tuned.save_pretrained(tmp_path / "fit"))
    np.testing.assert_allclose(loaded.encode(WORDS[0]), tuned.encode(WORDS[0]), atol=1e-6)


@pytest.mark.parametrize(
    "name, rows",
    [("embeddings.word_embeddings", slice(20, 30)), ("encoder.layer.1.output.dense", (3, 5))],
)
def test_a_few_retrained_weights_make_another_model(base, saved, tmp_path, name, rows):
    network = transformers.AutoModel.from_pretrained(base)
    network.get_submodule(name).weight.data[rows] *= -1
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    stored = CosDisc.from_pretrained(base)
    tuned = CosDisc.from_pretrained(network, tokenizer=tokenizer)
    assert not tuned.fit.transform.mean.equal(stored.fit.transform.mean)
    assert tuned.signature != stored.signature
    with pytest.raises(ValueError, match="for another model"):
        CosDisc.from_pretrained(saved, base_model=tuned)
    loaded = CosDisc.from_pretrained(tuned.save_pretrained(tmp_path / "fit"))
    np.testing.assert_allclose(loaded.encode(WORDS[0]), tuned.encode(WORDS[0]), atol=1e-6)


def files_of(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.parametrize("make", [attach, Reranker])
def test_a_model_passed_in_is_not_loaded_again(hub, base, other_base, monkeypatch, tmp_path, make):
    hub.add("models/me/base", files_of(other_base))
    commit = hub.repositories["models/me/base"].commit(files_of(base), "v1")
    original = SentenceTransformer("me/base", revision="v1")
    with monkeypatch.context() as patch:
        patch.setattr(transformers.PreTrainedModel, "from_pretrained", None)
        made = make(original)
    record = getattr(made, "discount", made).fit.base_model
    assert (record.name, record.revision) == ("me/base", commit)
    original[0].auto_model.embeddings.word_embeddings.weight.data[20] += 1
    assert "model:local" in Reranker(original).signature


def test_a_model_that_lost_layers_in_memory_is_saved_with_its_fit(base, tmp_path):
    network = transformers.AutoModel.from_pretrained(base)
    network.encoder.layer, network.config.num_hidden_layers = network.encoder.layer[:2], 2
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = CosDisc.from_pretrained(network, tokenizer=tokenizer)
    loaded = CosDisc.from_pretrained(model.save_pretrained(tmp_path / "fit"))
    np.testing.assert_allclose(loaded.encode(WORDS[0]), model.encode(WORDS[0]), atol=1e-6)


def test_a_short_name_resolves_as_in_sentence_transformers(hub, base, set_offline):
    hub.add("models/sentence-transformers/tiny-qa", files_of(base))
    for offline in False, True:
        set_offline(offline)
        assert "model:sentence-transformers/tiny-qa|" in Reranker("tiny-qa").signature
    with pytest.raises(FileNotFoundError, match="model tiny-typo "):
        Reranker("tiny-typo")


def test_a_cached_hub_model_needs_no_network(hub, base, cache, set_offline):
    hub.add("models/me/base", {file.name: file.read_bytes() for file in Path(base).iterdir()})
    online = CosDisc.from_pretrained("me/base")
    shutil.rmtree(cache)
    set_offline(True)
    assert CosDisc.from_pretrained("me/base").signature == online.signature
    assert "model:me/base" in online.signature


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_time_only(base, cache):
    expected = CosDisc.from_pretrained(base, level="tokens").compare(*TEXTS).score
    next(cache.rglob("*.safetensors")).write_bytes(b"damaged")
    np.testing.assert_allclose(
        CosDisc.from_pretrained(base, level="tokens").compare(*TEXTS).score, expected
    )
    shutil.rmtree(cache)
    cache.write_text("a file")
    np.testing.assert_allclose(
        CosDisc.from_pretrained(base, level="tokens").compare(*TEXTS).score, expected
    )


@pytest.mark.parametrize("field", ['"smoothing": ', '"vocabulary": "', '"layers": [\n   '])
def test_a_cached_config_with_one_damaged_byte_is_remade(base, cache, field):
    expected = CosDisc.from_pretrained(base, level="tokens").compare(*TEXTS).score
    path = next(cache.rglob("config.json"))
    whole = path.read_text("utf-8")
    place = whole.index(field) + len(field)
    damaged = whole[:place] + ("2" if whole[place] == "1" else "1") + whole[place + 1 :]
    path.write_text(damaged, "utf-8")
    remade = CosDisc.from_pretrained(base, level="tokens")
    np.testing.assert_allclose(remade.compare(*TEXTS).score, expected, atol=1e-6)
    assert path.read_text("utf-8") == whole


def test_other_languages_are_drawn_from_wordfreq():
    passages = automatic.reference_passages("de")
    assert passages == automatic.reference_passages("de") and len(set(passages)) == 400
    assert {"der", "und"} <= set(" ".join(passages).split())


def test_a_decoder_reads_past_its_target(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.2, **tiny.SIZE)
    model = CosDisc.from_pretrained(transformers.LlamaModel(config), tokenizer=tokenizer)
    assert (
        model.compare("the <t>bank</t> of the river", "the <t>bank</t> raised rates").cosine < 0.99
    )


def test_it_does_not_depend_on_the_prompt_or_the_order_of_the_sides(base):
    options = [{}, {"prompt": "a letter: "}, {"language": ("de", "en")}, {"language": ("en", "de")}]
    first, *others = (CosDisc.from_pretrained(base, level="sentence", **given) for given in options)
    assert all(other.fit.transform.mean.equal(first.fit.transform.mean) for other in others)


def test_a_fit_in_the_models_own_folder_comes_first(base, models, tmp_path):
    copy = shutil.copytree(base, tmp_path / "model")
    models["sentence"].save_pretrained(copy)
    vectors = attach(SentenceTransformer(str(copy))).encode(TEXTS[0])
    np.testing.assert_allclose(vectors, models["sentence"].encode(TEXTS[0]), atol=1e-5)


def test_a_sentence_model_reads_alike_offline_by_name_and_as_an_object(
    hub, base, tmp_path, monkeypatch, set_offline
):
    original = SentenceTransformer(base)
    original.max_seq_length = 12
    original.save(str(tmp_path / "model"), create_model_card=False)
    files = (f for f in (tmp_path / "model").rglob("*.*") if "config_sentence" not in f.name)
    hub.add(
        "models/me/own",
        {f.relative_to(tmp_path / "model").as_posix(): f.read_bytes() for f in files},
    )
    folder = snapshot_download("me/own")
    set_offline(True)
    model = CosDisc.from_pretrained("me/own", level="sentence")
    assert "length:12" in model.signature
    monkeypatch.setattr(automatic, "fit_unlabelled", None)
    np.testing.assert_allclose(
        attach(SentenceTransformer(folder)).encode(["a dog"]), model.encode("a dog"), atol=1e-5
    )
