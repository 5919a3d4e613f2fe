"""Characters that a vocabulary lacks all become one token, and must not count as alike."""

import evaluate
import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from hf_cosdisc import METRIC_PATH, CosDisc, DiscountTrainer, WordIndex, attach
from tests.support import tiny


def test_an_unknown_token_matches_only_the_same_characters(bert):
    metric = evaluate.load(METRIC_PATH, model="bert-base-uncased")
    pairs = [("The film was 😍", "The film was 🤮"), ("请关闭窗户", "请删除账户"), ("😍", "🤮")]
    predictions, references = map(list, zip(*pairs, strict=True))
    result = metric.compute(predictions=predictions * 2, references=references + predictions)
    assert 0.1 < result["f1"][0] < 0.6 and 0.1 < result["f1"][1] < 0.6 and result["f1"][2] == 0
    assert result["f1"][3:] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    "kind, text",
    [
        ("sentence", "猫喜欢睡觉。"),
        ("sentence", "สวัสดี!"),
        ("sentence", "😍"),
        ("word", "a <t>猫</t> sat"),
    ],
)
def test_a_text_or_target_that_cannot_be_read(models, base, saved, caplog, kind, text):
    fine, message = "a <t>dog</t>" if kind == "word" else "a dog", "row 1: .*xlm-roberta-base"
    with pytest.raises(ValueError, match=message):
        models[kind].encode([fine, text])
    with pytest.raises(ValueError, match=message):
        evaluate.load(METRIC_PATH, model=saved, level=kind).compute(
            predictions=[fine, fine], references=[[fine, fine], text]
        )
    assert np.isfinite(attach(SentenceTransformer(base), models[kind]).encode([fine, text])).all()
    assert "cannot read most" in caplog.text


def test_a_pair_that_differs_only_in_unknown_characters(models):
    first = ["the dog was 😍"] * 3
    model = models["sentence"]
    assert model.compare(first[:2], ["the dog was 😍", "a cat is 🤮"]).score[0] == pytest.approx(1)
    with pytest.raises(ValueError, match="row 0: the two differ only in characters"):
        model.compare(first[0], "the dog was 🤮")


def test_corpora_and_indexes_leave_out_what_cannot_be_read(base, table):
    corpus = [f"{text} 猫" for text in tiny.sentences(400)]
    model = DiscountTrainer(base, corpus=corpus, frequencies={**table.counts, "猫": 9e9}).train()
    assert WordIndex.build(model, size=3).words == ["the", "a"]
    with pytest.raises(ValueError, match="In most of the corpus, the model cannot read"):
        DiscountTrainer(
            base, corpus=[f"это текст {n} по-русски и всё" for n in range(900)], language="ru"
        ).train()
    assert WordIndex.build(CosDisc.plain(base), ["dog", "猫"]).words == ["dog"]
    with pytest.raises(ValueError, match="cannot read 2 of the 3 entries"):
        WordIndex.build(CosDisc.plain(base), ["dog", "猫", "犬"])
