import json
import shutil
from pathlib import Path

import pytest
import transformers
from huggingface_hub import HfApi, ModelCard

from hf_cosdisc import CosDisc, DiscountTrainer, InputError
from hf_cosdisc.fits.card import render_card
from hf_cosdisc.fits.catalog import SHIPPED
from hf_cosdisc.fits.format import read_fit
from tests.support import hub_rules, tiny
from tests.support.hub_server import READ_TOKEN, TOKEN
from tests.support.versions import before

PAIRS = tiny.sides(tiny.word_pairs(6))


def scores(model):
    return model.compare(*PAIRS).score.tolist()


@pytest.fixture
def hub(hub, base, other_base):
    for name, folder in ("base", base), ("other", other_base):
        files = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        hub.add(f"models/me/{name}", files | {"README.md": b"my card"})
    return hub


def test_push_then_load_online_and_offline(hub, table, caplog, set_offline, tmp_path):
    pairs = tiny.word_pairs(60)
    model = DiscountTrainer("me/base", pairs, pairs, frequencies=table).train()
    model.push_to_hub("me/fit", token=TOKEN, private=False)
    repository = hub.repositories["models/me/fit"]
    assert len(repository.commits) == 2
    for name, content in repository.files().items():
        assert name in caplog.text or name == ".gitattributes"
        assert TOKEN.encode() not in content and str(tmp_path.parent).encode() not in content
    card = ModelCard(repository.files()["README.md"].decode()).data
    assert (card.base_model, card.license, card.eval_results[0].metric_type) == (
        "me/base",
        "other",
        "accuracy",
    )
    loaded = CosDisc.from_pretrained("me/fit")
    assert (scores(loaded), loaded.signature) == (scores(model), model.signature)
    set_offline(True)
    assert scores(CosDisc.from_pretrained("me/fit")) == scores(model)
    with pytest.raises(FileNotFoundError, match="not cached"):
        CosDisc.from_pretrained("me/never-seen")


def test_a_local_models_fit_needs_a_choice(hub, model, base):
    with pytest.raises(ValueError, match=r"base_model=.*include_weights=True"):
        model.push_to_hub("me/fit", token=TOKEN)
    with pytest.raises(ValueError, match="another model"):
        model.push_to_hub("me/fit", token=TOKEN, base_model="me/other")
    assert "models/me/fit" not in hub.repositories
    for name, options in (
        ("me/named", {"base_model": "me/base"}),
        ("me/whole", {"include_weights": True}),
    ):
        model.push_to_hub(name, token=TOKEN, private=False, **options)
        files = hub.repositories[f"models/{name}"].files()
        assert any(file.endswith("model.safetensors") for file in files) == (name == "me/whole")
        assert not any(base.encode() in content for content in files.values())
        assert scores(CosDisc.from_pretrained(name)) == scores(model)


def test_a_models_own_repository_keeps_its_files(hub, model, saved):
    repository = hub.repositories["models/me/base"]
    before = repository.files()
    newer = CosDisc.from_pretrained(saved, frequencies={"bank": 1})
    for pushed in model, newer:
        pushed.push_to_hub("me/base", token=TOKEN, private=False, base_model="me/base")
    assert before.items() <= repository.files().items()
    assert len(repository.files()) == len(before) + 4
    assert scores(CosDisc.from_pretrained("me/base")) == scores(newer)


def test_a_second_push_renews_the_card_that_the_first_made(hub, model):
    for licence in "mit", "apache-2.0":
        model.push_to_hub("me/fit", token=TOKEN, base_model="me/base", license=licence)
    assert b"license: apache-2.0" in hub.repositories["models/me/fit"].files()["README.md"]


def test_private_revision_and_pull_request(hub, model):
    options = {"token": TOKEN, "base_model": "me/base"}
    model.push_to_hub("me/fit", private=True, revision="trial", **options)
    assert model.push_to_hub("me/fit", create_pr=True, **options).pr_url.endswith("/discussions/1")
    assert hub.repositories["models/me/fit"].files().keys() == {".gitattributes"}
    for revision in "trial", "refs/pr/1":
        assert scores(CosDisc.from_pretrained("me/fit", revision=revision, token=TOKEN)) == scores(
            model
        )
    with pytest.raises(ValueError, match="is public, so nothing was published"):
        model.push_to_hub("me/base", private=True, **options)


def test_a_refused_token_a_failed_upload_and_no_connection(hub, model):
    options = {"base_model": "me/base"}
    with pytest.raises(ValueError, match="refused the token") as refusal:
        model.push_to_hub("me/fit", token="hf_wrong", **options)
    assert "hf_wrong" not in str(refusal.value)
    hub.refuse_uploads = True
    with pytest.raises(ValueError, match=r"othing was published"):
        model.push_to_hub("me/fit", token=TOKEN, **options)
    assert hub.repositories["models/me/fit"].files().keys() == {".gitattributes"}
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ValueError, match=r"could not be reached.*Nothing was published"):
        model.push_to_hub("me/fit", token=TOKEN, include_weights=True)


def test_a_hub_fit_cannot_name_a_local_folder(hub, saved):
    files = {str(f.relative_to(saved)): f.read_bytes() for f in Path(saved).rglob("*.*")}
    hub.add("models/them/fit", files)
    with pytest.raises(ValueError, match="names no model"):
        CosDisc.from_pretrained("them/fit")


def test_hub_models_without_a_fit(hub, capfd):
    with pytest.raises(ValueError, match="cosdisc fit --model me/base --level word --method"):
        CosDisc.from_pretrained("me/base", method="paper")
    with pytest.raises(FileNotFoundError, match="me/typo was not found"):
        CosDisc.from_pretrained("me/typo")
    assert capfd.readouterr().err == ""


def test_the_command_with_the_endpoint_set_as_users_set_it(hub, saved, python, tmp_path):
    environment = {
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": TOKEN,
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "0",
    }
    done = python(
        "-m", "hf_cosdisc", "push", saved, "me/fit", "--base-model", "me/base", **environment
    )
    assert done.stdout.startswith(f"{hub.url}/me/fit/commit/")
    assert "cosdisc/word-calibrated/config.json" in done.stderr


@pytest.mark.parametrize("from_hub", [True, False])
def test_weights_tuned_in_memory_stay_with_their_fit(hub, base, table, tmp_path, from_hub):
    name = "me/base" if from_hub else base
    network = transformers.AutoModel.from_pretrained(name)
    network.encoder.layer[1].output.dense.weight.data *= 1.5
    options = {"tokenizer": transformers.AutoTokenizer.from_pretrained(name), "frequencies": table}
    tuned = DiscountTrainer(network, tiny.word_pairs(20), **options).train()
    tuned.save_pretrained(tmp_path / "fit")
    next(tmp_path.rglob("fit/**/model.safetensors")).chmod(0o444)
    loaded = CosDisc.from_pretrained(tmp_path / "fit", dtype="bfloat16")
    for pushed in tuned, loaded:
        with pytest.raises(ValueError, match="local model"):
            pushed.push_to_hub("me/fit", token=TOKEN)
    for folder in "fit", "copy":
        loaded.save_pretrained(tmp_path / folder)
    assert next(tmp_path.rglob("copy/**/model.safetensors")).stat().st_mode & 0o200
    for folder in "fit", "copy":
        path = (tmp_path / folder).rename(tmp_path / "moved")
        moved = CosDisc.from_pretrained(path, device=tuned.backbone.device)
        assert (scores(moved), moved.signature) == (scores(tuned), tuned.signature)
        shutil.rmtree(tmp_path / "moved")


def test_a_fit_is_pushed_after_its_local_model_is_gone(hub, saved, base, model, cosdisc, tmp_path):
    copy = shutil.copytree(base, tmp_path / "model")
    CosDisc.from_pretrained(saved, base_model=copy).save_pretrained(tmp_path / "fit")
    shutil.rmtree(copy)
    cosdisc(
        "push", tmp_path / "fit", "me/fit", "--base-model", "me/base", "--token", TOKEN, "--public"
    )
    assert scores(CosDisc.from_pretrained("me/fit")) == scores(model)


def test_offline_a_pooling_that_cannot_be_looked_up_is_not_guessed(hub, set_offline):
    transformers.AutoModel.from_pretrained("me/base")
    transformers.AutoTokenizer.from_pretrained("me/base")
    set_offline(True)
    with pytest.raises(FileNotFoundError, match="pooling of me/base is not cached"):
        CosDisc.plain("me/base", level="sentence")
    for offline in False, True:
        set_offline(offline)
        assert CosDisc.plain("me/base", level="sentence").fit.parameters.pooling == "mean"


def test_the_server_refuses_what_the_hub_does(hub):
    result = "- task: {type: a}\n    dataset: {type: WiC dev, name: b}\n    metrics: []"
    for metadata in (
        f"model-index:\n- name: a\n  results:\n  {result}",
        "license: MIT",
        "pipeline_tag: word-similarity",
        "license: other\nlicense_name: My Terms",
        "base_model: /home/me/model",
        "base_model: me/base\nbase_model_relation: fit",
    ):
        with pytest.raises(ValueError, match="Invalid metadata"):
            HfApi(token=TOKEN).upload_file(
                path_or_fileobj=f"---\n{metadata}\n---\n".encode(),
                path_in_repo="README.md",
                repo_id="me/base",
            )


@pytest.mark.parametrize("folder", sorted(SHIPPED.glob("*/cosdisc/*")), ids=lambda f: str(f)[-50:])
def test_every_shipped_fits_card_is_valid(folder):
    card = render_card(read_fit(folder)[0])
    assert hub_rules.card_errors(card) == []
    assert ModelCard(card).data.base_model_relation == "adapter"
    assert ModelCard(card).data.pipeline_tag


@pytest.mark.parametrize(
    "level, method",
    [
        *(("word", method) for method in ("calibrated", "paper", "unlabelled")),
        *(("sentence", method) for method in ("calibrated", "paper", "unlabelled")),
        *(("tokens", method) for method in ("calibrated", "unlabelled")),
    ],
)
def test_every_kind_of_fit_is_pushed_and_loaded(hub, table, write, level, method):
    rows = (tiny.word_pairs if level == "word" else tiny.text_pairs)(40)
    path = write("my dev set (é).jsonl", "\n".join(map(json.dumps, rows)))
    data = {"corpus": tiny.sentences(400)} if method == "unlabelled" else {"train_dataset": path}
    options = {"level": level, "method": method, "frequencies": table, "runs": 1, "steps": 1}
    model = DiscountTrainer("me/base", eval_dataset=path, **data, **options).train()
    model.push_to_hub("me/fit", token=TOKEN, license="CC BY 4.0")
    assert b"license: cc-by-4.0" in hub.repositories["models/me/fit"].files()["README.md"]
    assert CosDisc.from_pretrained("me/fit", token=TOKEN).signature == model.signature


def test_nothing_is_created_for_a_push_that_cannot_succeed(hub, model):
    with pytest.raises(ValueError, match="no licence 'Apache 2'"):
        model.push_to_hub("me/fit", token=TOKEN, base_model="me/base", license="Apache 2")
    with pytest.raises(FileNotFoundError, match="me/typo"):
        model.push_to_hub("me/fit", token=TOKEN, base_model="me/typo")
    with pytest.raises(ValueError, match=r"403.*write access"):
        model.push_to_hub("me/fit", token=READ_TOKEN, base_model="me/base")
    assert "models/me/fit" not in hub.repositories


def test_a_counted_table_makes_a_new_repository_private(hub, model, saved):
    public = CosDisc.from_pretrained(saved, frequencies="wordfreq")
    for name, pushed, private in ("a", model, None), ("b", model, False), ("c", public, None):
        pushed.push_to_hub(f"me/{name}", token=TOKEN, base_model="me/base", private=private)
    assert [hub.repositories[f"models/me/{name}"].private for name in "abc"] == [True, False, False]


def test_a_counted_table_goes_to_a_public_repository_only_when_asked(hub, model):
    HfApi(token=TOKEN).create_repo("me/open", private=False)
    with pytest.raises(InputError, match="private=False or --public"):
        model.push_to_hub("me/open", token=TOKEN, base_model="me/base")
    assert not [name for name in HfApi().list_repo_files("me/open") if "cosdisc" in name]
    model.push_to_hub("me/open", token=TOKEN, base_model="me/base", private=False)
    assert [name for name in HfApi().list_repo_files("me/open") if name.endswith(".parquet")]


def test_a_plain_refusal_is_not_called_not_found(hub):
    hub.refuse_all_with = 403
    for load in CosDisc.from_pretrained, CosDisc.plain:
        with pytest.raises(FileNotFoundError, match=r"refused access.*403.*hf auth login"):
            load("me/base")


@pytest.mark.skipif(before("huggingface_hub", "1"), reason="It uses Xet only where it is offered")
def test_a_failed_upload_over_xet_names_the_remedy(hub, saved, python, tmp_path):
    environment = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": str(tmp_path)}
    environment |= {
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    command = ["-m", "hf_cosdisc", "push", saved, "me/fit", "--base-model", "me/base"]
    done = python(*command, check=False, **environment)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "Nothing was published" in done.stderr and "HF_HUB_DISABLE_XET=1" in done.stderr
