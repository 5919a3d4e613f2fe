"""What `datasets.map` hashes, and sends to its workers."""

import pickle

import evaluate
import numpy as np
import pytest
import torch
import transformers
from datasets.fingerprint import Hasher

from hf_cosdisc import METRIC_PATH, CosDisc, InputError

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def test_a_hub_model_goes_by_its_commit_and_its_fit(pretrained):
    model, fresh = (CosDisc.from_pretrained(pretrained(MINILM), level="sentence") for _ in range(2))
    vectors, signature = model.encode(["a dog"]), model.signature
    assert (
        Hasher.hash(model)
        == Hasher.hash(fresh)
        != Hasher.hash(CosDisc.plain(model, level="sentence"))
    )
    pickled = pickle.dumps(model)
    copy = pickle.loads(pickled)
    assert len(pickled) < 100_000 and copy.signature == signature
    np.testing.assert_array_equal(copy.encode(["a dog"]), vectors)


def test_the_metric_goes_by_its_options_and_its_signature(models, tmp_path):
    def load(**options):
        return evaluate.load(METRIC_PATH, model=str(tmp_path), **options)

    model, rows = models["tokens"], {"predictions": ["a dog"], "references": ["the cat"]}
    model.save_pretrained(tmp_path)
    metric = load(idf=True)
    fingerprint, result = Hasher.hash(metric), metric.compute(**rows)
    assert fingerprint == Hasher.hash(metric) == Hasher.hash(load(idf=True)) != Hasher.hash(load())
    pickled = pickle.dumps(metric)
    assert len(pickled) < 2000 and pickle.loads(pickled).compute(**rows) == result
    CosDisc(model.backbone, model.fit.with_parameters(layers=(2,))).save_pretrained(tmp_path)
    assert Hasher.hash(load(idf=True)) != fingerprint
    metric.add_batch(**rows)
    with pytest.raises(InputError, match="added rows"):
        pickle.dumps(metric)


def test_a_copy_keeps_the_precision_that_auto_chose(pretrained, monkeypatch):
    quickest = "hf_cosdisc.encoder.loading._quickest_float"
    monkeypatch.setattr(quickest, lambda _: torch.bfloat16)
    pickled = pickle.dumps(CosDisc.plain(pretrained(MINILM), dtype="auto"))
    monkeypatch.setattr(quickest, lambda _: torch.float32)
    assert pickle.loads(pickled).signature.endswith("dtype:bfloat16")


def test_a_hub_model_with_another_tokenizer_does_not_go_by_its_commit(pretrained, base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    with pytest.raises(InputError, match="allow_mismatch"):
        CosDisc.from_pretrained(pretrained(MINILM), level="sentence", tokenizer=tokenizer)


def test_the_default_metric_goes_by_its_tables_contents(saved, tmp_path, monkeypatch):
    def fingerprint(counts):
        (tmp_path / "counts.txt").write_text(counts, "utf-8")
        return Hasher.hash(evaluate.load(METRIC_PATH, frequencies=str(tmp_path / "counts.txt")))

    monkeypatch.setattr("hf_cosdisc.fits.resolve.default_model", lambda *_: saved)
    assert fingerprint("the 90\ndog 10\n") != fingerprint("the 10\ndog 90\n")
