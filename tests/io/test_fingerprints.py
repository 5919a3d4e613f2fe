"""What `datasets.map` hashes, and sends to its workers."""

import pickle

import evaluate
import numpy as np
import pytest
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
