"""A pushed fit, as the Hub and other libraries see it, and what a push must leave alone."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import HfApi, ModelCard, constants, snapshot_download
from peft import PeftModel
from sentence_transformers import SentenceTransformer

from hf_cosdisc import CosDisc, DiscountTrainer, InputError, Reranker, Tuning, attach
from hf_cosdisc.encoder.weights import Adapter
from tests.support import tiny
from tests.support.hub_server import TOKEN

PUBLIC = {"token": TOKEN, "private": False}
OF_BASE = PUBLIC | {"base_model": "me/base"}
PEFT_FILES = {"adapter_config.json", "adapter_model.safetensors"}


@pytest.fixture
def hub(hub, base):
    hub.add_folder("models/me/base", base)
    return hub


def tune(name, table):
    """A tuned fit. Its adapter is then made random, as so little tuning may leave it at zero."""
    options = {"method": "tuned", "tuning": Tuning(epochs=0.2, rank=4), "frequencies": table}
    model = DiscountTrainer(name, tiny.word_pairs(150), **options).train()
    random = torch.Generator().manual_seed(0)
    tensors = {
        name: (0.2 * torch.randn(tensor.shape, generator=random)).to(tensor)
        for name, tensor in model.fit.adapter.tensors.items()
    }
    return CosDisc(model.backbone, replace(model.fit, adapter=Adapter(tensors)))


@pytest.fixture(scope="module")
def tuned(base, table):
    return tune(base, table)


@pytest.fixture(scope="module")
def other(other_base, table):
    return DiscountTrainer(other_base, tiny.word_pairs(20), frequencies=table).train()


def files_of(hub, name):
    return hub.repositories[f"models/{name}"].files()


def card_of(hub, name):
    return ModelCard(files_of(hub, name)["README.md"].decode())


def run_snippets(card):
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", card.text, re.DOTALL):
        exec(snippet, names)
    return names


@torch.no_grad()
def vector_by_hand(network, tuned):
    """The fit's vector for "bank", from a plain pass of `network`."""
    fit, tokenizer = tuned.fit, tuned.backbone.tokenizer.pretrained
    ids = tokenizer("she sat on the bank", return_tensors="pt")["input_ids"]
    states = network.eval()(input_ids=ids, output_hidden_states=True).hidden_states
    vector = fit.transform(states[fit.parameters.layers[0]][:, 5:6])[0]
    return (vector / vector.norm()).numpy()


def assert_gives_our_vectors(network, tuned):
    ours = tuned.encode(["she sat on the <t>bank</t>"], discount=False)[0]
    np.testing.assert_allclose(vector_by_hand(network, tuned), ours, atol=1e-5)


def test_loading_a_fit_counts_as_a_download(hub, model, monkeypatch, tmp_path):
    model.push_to_hub("me/fit", **OF_BASE)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "another-user"))
    assert HfApi().model_info("me/fit").downloads == 0
    CosDisc.from_pretrained("me/fit")
    assert HfApi().model_info("me/fit").downloads > 0


def test_a_repository_of_fits_is_not_taken_for_a_model(hub, tuned):
    tuned.push_to_hub("me/fit", **OF_BASE)
    for source in "me/fit", snapshot_download("me/fit"):
        assert CosDisc.from_pretrained(source).method == "tuned"
        with pytest.raises(InputError, match=r"no sentence-level fit \(it has word-tuned\)"):
            CosDisc.from_pretrained(source, level="sentence")
        with pytest.raises(InputError, match="Cannot load the model"):
            CosDisc.plain(source)


def test_each_card_has_its_task_and_tags(hub, models, tuned, base):
    expected = [
        (models["word"], "feature-extraction", {"word-similarity"}),
        (tuned, "feature-extraction", {"word-similarity", "peft", "lora"}),
        (models["sentence"], "sentence-similarity", {"sentence-similarity"}),
        (models["tokens"], "sentence-similarity", {"sentence-similarity"}),
        (Reranker("me/base"), "text-ranking", {"text-ranking"}),
    ]
    for number, (pushed, task, tags) in enumerate(expected):
        pushed.push_to_hub(f"me/fit{number}", **OF_BASE)
        card = card_of(hub, f"me/fit{number}").data
        assert (card.pipeline_tag, set(card.tags)) == (task, tags | {"cosdisc"})
        assert card.library_name == "hf-cosdisc"
    attach(SentenceTransformer(base), models["sentence"]).push_to_hub("me/attached", **PUBLIC)
    card = card_of(hub, "me/attached").data
    assert (card.pipeline_tag, card.library_name) == (
        "sentence-similarity",
        "sentence-transformers",
    )
    assert {"sentence-transformers", "feature-extraction", "cosdisc"} <= set(card.tags)


def test_peft_and_datasets_read_a_pushed_fit_as_its_card_says(hub, tuned, table, base):
    tuned.push_to_hub("me/fit", **OF_BASE)
    names = run_snippets(card_of(hub, "me/fit"))
    assert dict(zip(names["table"]["word"], names["table"]["count"], strict=True)) == table.counts
    assert_gives_our_vectors(names["adapted"], tuned)
    frozen = transformers.AutoModel.from_pretrained(base)
    with pytest.raises(AssertionError):
        assert_gives_our_vectors(frozen, tuned)
    assert_gives_our_vectors(PeftModel.from_pretrained(frozen, "me/fit"), tuned)


def test_peft_reads_a_saved_fit_and_refuses_a_model_with_a_head(tuned, base, tmp_path):
    folder = str(tuned.save_pretrained(tmp_path))
    assert base not in Path(folder, "adapter_config.json").read_text("utf-8")
    network = transformers.AutoModel.from_pretrained(base)
    assert_gives_our_vectors(PeftModel.from_pretrained(network, folder), tuned)
    with pytest.raises(ValueError, match="not found in the base model"):
        PeftModel.from_pretrained(transformers.AutoModelForMaskedLM.from_pretrained(base), folder)


def test_peft_reads_the_adapter_of_an_encoder_decoder(hub, base, table, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    sizes = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 32}
    config = transformers.BartConfig(vocab_size=len(tokenizer), decoder_ffn_dim=32, **sizes)
    for part in transformers.BartModel(config), tokenizer:
        part.save_pretrained(tmp_path / "bart")
    hub.add_folder("models/me/bart", tmp_path / "bart")
    tuned = tune("me/bart", table)
    tuned.push_to_hub("me/fit", **PUBLIC)
    assert_gives_our_vectors(run_snippets(card_of(hub, "me/fit"))["adapted"], tuned)


def test_we_download_the_adapter_once(hub, tuned):
    tuned.push_to_hub("me/fit", **OF_BASE)
    CosDisc.from_pretrained("me/fit")
    cached = Path(constants.HF_HUB_CACHE).rglob("adapter*.safetensors")
    assert [file.name[:8] for file in cached] == ["adapter-"]


def test_the_adapter_on_top_follows_the_fit_that_put_it_there(hub, tuned, model):
    halved = Adapter({name: tensor / 2 for name, tensor in tuned.fit.adapter.tensors.items()})
    newer = replace(tuned.fit, adapter=halved)
    for fit in model.fit, tuned.fit, newer, replace(tuned.fit, method="semcor"):
        CosDisc(tuned.backbone, fit).push_to_hub("me/fit", **OF_BASE)
    files = files_of(hub, "me/fit")
    assert all(files[name] == files[f"cosdisc/word-tuned/{name}"] for name in PEFT_FILES)
    network = PeftModel.from_pretrained(transformers.AutoModel.from_pretrained("me/base"), "me/fit")
    assert_gives_our_vectors(network, CosDisc(tuned.backbone, newer))


@pytest.mark.parametrize(
    "names", [None, ["modules.json"], sorted(PEFT_FILES), ["model.gguf"], ["onnx/model.onnx"]]
)
def test_a_models_repository_gets_nothing_outside_the_fits_folder(hub, tuned, names):
    before = dict.fromkeys(names, b"{}") if names else files_of(hub, "me/base")
    before = before | {"README.md": b"my card"}
    hub.add("models/me/model", before)
    tuned.push_to_hub("me/model", **OF_BASE)
    files = files_of(hub, "me/model")
    assert {name: files[name] for name in files if not name.startswith("cosdisc/")} == before
    network = transformers.AutoModel.from_pretrained("me/base")
    adapted = PeftModel.from_pretrained(network, "me/model", subfolder="cosdisc/word-tuned")
    assert_gives_our_vectors(adapted, tuned)


def test_documents_do_not_make_a_repository_a_models(hub, model):
    hub.add("models/me/fit", dict.fromkeys(["README.md", "LICENSE", "plots/bias.png"], b"mine"))
    model.push_to_hub("me/fit", **OF_BASE)
    files = files_of(hub, "me/fit")
    assert files["README.md"] == b"mine" and "config.json" in files


@pytest.mark.parametrize("options", [{}, {"revision": "new"}, {"create_pr": True}])
def test_another_models_fit_is_replaced_only_when_asked(hub, model, other, options):
    model.push_to_hub("me/fit", **OF_BASE)
    repository = hub.repositories["models/me/fit"]
    before = dict(repository.branches)
    options = options | PUBLIC | {"include_weights": True}
    with pytest.raises(InputError, match=r"for another model, me/base.*overwrite=True"):
        other.push_to_hub("me/fit", **options)
    assert repository.branches == before
    commit = other.push_to_hub("me/fit", overwrite=True, **options)
    assert CosDisc.from_pretrained("me/fit", revision=commit.oid).fit.digest == other.fit.digest


def test_the_command_replaces_only_when_asked(hub, model, other, cosdisc, tmp_path):
    model.push_to_hub("me/fit", **OF_BASE)
    other.save_pretrained(tmp_path / "fit")
    push = "push", tmp_path / "fit", "me/fit", "--include-weights", "--public", "--token", TOKEN
    assert "--overwrite" in cosdisc(*push).stderr
    assert cosdisc(*push, "--overwrite").returncode == 0


def test_a_later_releases_fit_is_not_taken_for_a_damaged_one(hub, model, tmp_path):
    config, later = "cosdisc/word-calibrated/config.json", json.dumps({"format_version": 99})
    hub.add("models/me/fit", {config: later.encode()})
    (model.save_pretrained(tmp_path) / "config.json").write_text(later, "utf-8")
    with pytest.raises(InputError, match="Upgrade hf-cosdisc"):
        model.push_to_hub("me/fit", **OF_BASE)
    with pytest.raises(InputError, match="Upgrade hf-cosdisc"):
        model.save_pretrained(tmp_path)
    hub.add("models/me/damaged", {config: b"{"})
    model.push_to_hub("me/damaged", **OF_BASE)
    model.push_to_hub("me/fit", overwrite=True, **OF_BASE)
    assert files_of(hub, "me/fit")[config] == files_of(hub, "me/damaged")[config]


def test_a_fit_leaves_an_attached_models_own_fit_alone(hub, models, base):
    attach(SentenceTransformer(base), models["sentence"]).push_to_hub("me/attached", **PUBLIC)
    before = files_of(hub, "me/attached")
    with pytest.raises(InputError, match="attached model, whose vectors"):
        models["sentence"].push_to_hub("me/attached", **OF_BASE)
    models["word"].push_to_hub("me/attached", **OF_BASE)
    assert before.items() <= files_of(hub, "me/attached").items()


def test_an_attached_model_replaces_a_model_but_no_other_fit(hub, model, other, tuned, other_base):
    attached = attach(SentenceTransformer(other_base), other)
    for pushed, problem in (model, "for another model"), (tuned, "would apply to this model"):
        pushed.push_to_hub("me/fit", **OF_BASE)
        with pytest.raises(InputError, match=problem):
            attached.push_to_hub("me/fit", exist_ok=True, **PUBLIC)
    attach(SentenceTransformer("me/base"), model).push_to_hub("me/attached", **PUBLIC)
    attached.push_to_hub("me/attached", exist_ok=True, **PUBLIC)
    assert CosDisc.from_pretrained("me/attached").fit.digest == other.fit.digest
