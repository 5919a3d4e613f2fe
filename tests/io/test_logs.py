"""No library that we call draws a progress bar where standard error is a file."""

import json
import logging

import datasets
import pytest
from sentence_transformers import SentenceTransformer

import hf_cosdisc as cosdisc
from tests.support import tiny
from tests.support.hub_server import TOKEN

TEXTS = tiny.sentences(60)


@pytest.fixture
def encoder(base, capsys, caplog):
    caplog.set_level(logging.INFO)  # sentence-transformers then draws bars by default.
    loaded = SentenceTransformer(base)
    capsys.readouterr()
    yield loaded
    assert datasets.is_progress_bar_enabled()


def test_data_and_counting(encoder, hub, capsys):
    rows = "\n".join(map(json.dumps, tiny.word_pairs(10)))
    hub.add("datasets/me/pairs", {"train.jsonl": rows.encode()})
    assert len(cosdisc.load_pairs("me/pairs")) == 10
    corpus = datasets.Dataset.from_dict({"text": TEXTS})
    assert cosdisc.FrequencyTable.from_corpus(corpus, num_proc=2)
    assert "\r" not in capsys.readouterr().err


def test_loading_saving_and_sharing(encoder, base, models, hub, tmp_path, capsys):
    models["word"].push_to_hub("me/fit", token=TOKEN, private=False, include_weights=True)
    cosdisc.CosDisc.from_pretrained("me/fit")
    attached = cosdisc.attach(encoder, models["sentence"])
    attached.save(str(tmp_path / "attached"))
    attached.push_to_hub("me/attached", token=TOKEN, private=False)
    cosdisc.load_sentence_transformer(tmp_path / "attached")
    cosdisc.carry_threshold(encoder, attached, TEXTS, 0.5)
    reranker = cosdisc.Reranker(base)
    reranker.rank("a dog", TEXTS)
    reranker.save_pretrained(tmp_path / "reranker", include_weights=True)
    assert "\r" not in capsys.readouterr().err
