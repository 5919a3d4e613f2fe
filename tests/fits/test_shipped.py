from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard, constants
from sentence_transformers import SentenceTransformer

from hf_cosdisc import CosDisc, WordIndex, attach, load_pairs
from hf_cosdisc.fits.card import render_card
from hf_cosdisc.fits.catalog import SHIPPED, once_shipped, shipped_by_name
from hf_cosdisc.fits.format import fits_in, read_fit
from hf_cosdisc.fits.resolve import FitSelector

CARDS = Path(__file__).parents[2] / "model_cards"
FOLDERS = sorted(SHIPPED.glob("*/cosdisc/*"))


def test_the_shipped_fits_are_those_that_have_a_card():
    shipped = {f"{folder.parents[1].name.split('--')[1]}.{folder.name}" for folder in FOLDERS}
    assert shipped and shipped == {card.stem for card in CARDS.glob("*.*-*.md")}


@pytest.mark.parametrize(
    "model, digest",
    [
        ("FacebookAI/xlm-roberta-base", "e25969c934"),
        ("google-bert/bert-base-multilingual-cased", "3c5669c67c"),
        ("openai-community/gpt2", "69a98270dd"),
        ("FacebookAI/xlm-roberta-base", "8d22d358a0"),
        ("FacebookAI/xlm-roberta-base", "f702a15f96"),
        ("google-bert/bert-base-multilingual-cased", "d60bb871b3"),
    ],
)
def test_a_retired_fit_is_found_by_the_digest_that_old_indexes_hold(model, digest):
    fit = once_shipped(model, digest)
    assert fit.hub_model == model and fit.transform.basis is not None


def test_an_index_built_with_the_earlier_default_takes_todays(pretrained, tmp_path):
    name = pretrained("FacebookAI/xlm-roberta-base")
    backbone = CosDisc.from_pretrained(name).backbone
    for counts in None, {"haus": 900, "hund": 90, "maus": 9}:
        today = CosDisc.from_pretrained(backbone, language="de", frequencies=counts)
        earlier = once_shipped(name, "8d22d358a0").with_frequencies(counts, "de")
        index = WordIndex.build(CosDisc(backbone, earlier), ["Haus", "Hund", "Maus"])
        index.save(tmp_path)
        neighbours = WordIndex.load(tmp_path, today).most_similar("Katze")
        assert dict(neighbours) == pytest.approx(dict(index.most_similar("Katze")), abs=1e-5)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda f: f"{f.parents[1].name}.{f.name}")
def test_each_resolves_by_its_short_name_and_has_a_current_card(folder):
    owner, name = folder.parents[1].name.split("--")
    fit = read_fit(shipped_by_name(name) / "cosdisc" / folder.name)[0]
    card = (CARDS / f"{name}.{folder.name}.md").read_text("utf-8")
    assert card == render_card(fit, f"{owner}/{name}")
    assert ModelCard(card).data.base_model == f"{owner}/{name}"


def test_a_missing_kind_is_never_borrowed():
    for options in {"method": "paper"}, {"level": "sentence", "method": "calibrated"}:
        with pytest.raises(ValueError, match="cosdisc fit --model FacebookAI/roberta-base"):
            CosDisc.from_pretrained("roberta-base", **options)


def test_a_tuned_fit_is_taken_only_when_asked_for():
    fits = fits_in(shipped_by_name("roberta-base"))
    assert FitSelector("word").choose(fits, "").name == "word-calibrated" and "word-tuned" in fits


def test_the_semcor_fit_has_read_nothing_else():
    fit = read_fit(fits_in(shipped_by_name("roberta-base"))["word-semcor"])[0]
    assert [data.name for data in fit.record.data] == ["SemCor"]
    with pytest.raises(ValueError, match="--method tuned --train semcor"):
        CosDisc.from_pretrained("bert-base-cased", method="semcor")


def test_a_local_copy_is_recognised_and_a_cached_model_needs_no_hub(
    pretrained, tmp_path, set_offline
):
    model = CosDisc.from_pretrained(pretrained("sentence-transformers/all-MiniLM-L6-v2"))
    model.backbone.save(tmp_path)
    set_offline(True)
    for name in tmp_path, "all-MiniLM-L6-v2":
        assert CosDisc.from_pretrained(name).signature == model.signature


def test_a_model_that_bertscore_cached_under_its_short_name_needs_no_hub(
    bert, tmp_path, monkeypatch, set_offline
):
    cached = Path(constants.HF_HUB_CACHE, "models--google-bert--bert-base-uncased")
    (tmp_path / "models--bert-base-uncased").symlink_to(cached, target_is_directory=True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", str(tmp_path), raising=False)
    set_offline(True)
    for name in "bert-base-uncased", "google-bert/bert-base-uncased":
        assert CosDisc.from_pretrained(name).signature == bert.signature


def test_a_shipped_fit_is_not_for_a_model_with_a_retrained_row(pretrained):
    model = SentenceTransformer(pretrained("sentence-transformers/all-MiniLM-L6-v2"))
    assert attach(model).discount.fit.method == "calibrated"
    model[0].auto_model.embeddings.word_embeddings.weight.data[5000] *= -1
    assert attach(model).discount.fit.method == "unlabelled"


def test_attach_finds_the_fit_of_a_raw_encoder(bert):
    texts, name = ["A man is cooking.", "Well, don’t!"], bert.fit.hub_model
    expected = CosDisc.from_pretrained(name, level="sentence", base_model=bert).encode(texts)
    np.testing.assert_allclose(attach(SentenceTransformer(name)).encode(texts), expected, atol=1e-5)


def test_the_published_parameters_on_the_first_wic_pairs(bert, data):
    model = CosDisc.from_pretrained(bert, method="paper")
    rows = load_pairs(data / "wic" / "train.data.txt").select(range(5))
    sides = ([(r[f"sentence{n}"], (r[f"start{n}"], r[f"end{n}"])) for r in rows] for n in "12")
    np.testing.assert_allclose(
        model.compare(*sides).cosine, [0.3571, 0.5584, 0.4976, 0.5294, 0.6738], atol=1e-4
    )
    assert model.threshold == 0.545
