import datasets
import evaluate
import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer

from hf_cosdisc import METRIC_PATH, CosDisc, DiscountTrainer, attach
from hf_cosdisc.data.corpora import passages, sample_passages, word_uses
from hf_cosdisc.fits import unlabelled
from hf_cosdisc.fits.unlabelled import WordStates, crop, flattening_m
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.inputs.targets import parse_use
from tests.support import tiny

CORPUS = tiny.sentences(400)


@pytest.mark.parametrize("level", ["word", "sentence", "tokens"])
def test_it_saves_attaches_and_loads_in_the_metric(base, table, tmp_path, level):
    model = DiscountTrainer(base, corpus=iter(CORPUS), level=level, frequencies=table).train()
    model.save_pretrained(tmp_path)
    first, second = tiny.sides((tiny.word_pairs if level == "word" else tiny.text_pairs)(5))
    comparison, metric = model.compare(first, second), evaluate.load(METRIC_PATH, model=tmp_path)
    assert metric.compute(predictions=first, references=second)["scores"] == pytest.approx(
        comparison.score
    )
    assert "method:unlabelled" in metric.model.signature
    assert not np.allclose(
        comparison.score, CosDisc.plain(base, level=level).compare(first, second).score
    )
    assert not any(
        text in file.read_text("utf-8") for file in tmp_path.rglob("*.[jm]*") for text in CORPUS
    )
    with pytest.raises(ValueError, match="labelled word pairs"):
        _ = comparison.probability
    if level != "tokens":
        vectors = attach(SentenceTransformer(base), tmp_path).encode(first)
        np.testing.assert_allclose(vectors, model.encode(first), atol=1e-5)


def test_a_small_corpus_is_refused_with_the_size_needed(base):
    with pytest.raises(ValueError, match="3,000 words"):
        DiscountTrainer(base, corpus=CORPUS[:50] * 100)


def test_the_sample_is_seeded_and_the_same_for_every_form(write):
    forms = (
        CORPUS[::-1],
        datasets.Dataset.from_dict({"text": CORPUS}),
        write("c.txt", "\ufeff" + "\r\n\r\n".join(CORPUS)),
    )
    expected = sample_passages(CORPUS, 50, seed=0)
    assert len(set(expected)) == 50 and expected != sample_passages(CORPUS, 50, seed=1)
    assert all(sample_passages(form, 50, seed=0) == expected for form in forms)


def test_a_long_text_is_cut_into_passages_and_loses_nothing():
    cut = list(passages([" ".join(CORPUS)]))
    assert " ".join(cut) == " ".join(CORPUS) and max(map(len, cut)) <= 402


def test_a_crop_is_a_sentence_around_the_target():
    use = parse_use("So, down by the <t>bank</t> of the river we sat.", "en")
    assert crop(use, 0, 2).marked == "<t>Bank</t> of the."
    assert crop(use, 9, 0).marked == "So, down by the <t>bank</t>."


def test_crops_bring_a_use_and_its_crop_closer(base, table, monkeypatch):
    def likeness():
        model = DiscountTrainer(base, corpus=CORPUS, frequencies=table).train()
        uses = [
            parse_use((text, (text.rindex(" ") + 1, len(text) - 1)), "en")
            for text in tiny.sentences(80, 1)
        ]
        return model.compare(uses, [crop(use, 2, 0) for use in uses]).cosine.mean()

    before = likeness()
    monkeypatch.setattr("hf_cosdisc.fits.unlabelled._REPEATED_FOR_ALL", 20)
    assert likeness() > before


def test_the_fall_in_self_similarity_by_hand():
    vectors = torch.tensor([[1.0, 0], [0.8, 0.6], [1, 0], [0.6, 0.8], [1, 0], [0, 1]])
    is_stop = np.array([False, False, True])
    frequencies = Frequencies(
        np.array([-20, -10, -4]), is_stop, np.ones(3), np.zeros(3), np.full(3, "en")
    )
    # From 0.8 to 0.6 over ten doublings, around a mean of 0.7. The stop word is left out.
    assert flattening_m(
        WordStates(frequencies, np.array([2, 2, 2]), vectors), vectors
    ) == pytest.approx(0.02 / 1.4, rel=1e-4)


@pytest.mark.parametrize(
    "name, whitened",
    [("distilbert/distilbert-base-uncased", True), ("intfloat/e5-small-v2", False)],
)
def test_only_raw_encoders_are_whitened(pretrained, data, name, whitened):
    corpus = (data / "text" / "en_wiki.txt").read_text("utf-8").splitlines()[:160]
    model = DiscountTrainer(pretrained(name), corpus=corpus, level="sentence").train()
    assert (model.fit.transform.basis is not None) == whitened


def test_words_with_vowel_signs_are_sampled():
    assert set(word_uses(["यह किताब 2023"], "hi", 2, 0)) == {"यह", "किताब"}


def test_a_decoder_reads_a_bounded_sample_of_uses(base, table, monkeypatch):
    def characters_read(limit):
        monkeypatch.setattr(unlabelled, "_ECHOED_CHARACTERS", limit)
        unlabelled.fit_unlabelled(plain.backbone, plain.fit.with_parameters(echo=True), CORPUS, 0)
        return sum(len(use.text) for of_word in samples[-1].values() for use in of_word)

    plain, samples, read = CosDisc.plain(base, frequencies=table), [], WordStates.read
    monkeypatch.setattr(WordStates, "read", lambda *given: samples.append(given[2]) or read(*given))
    assert characters_read(10**6) > 20_000 and 3000 <= characters_read(3000) < 3200
    assert all(uses == samples[0][word][:2] for word, uses in samples[1].items())
