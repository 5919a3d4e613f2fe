import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from hf_cosdisc import InputError, Reranker, attach, carry_threshold
from tests.support import tiny


def test_a_carried_threshold_finds_as_many_pairs(base, models):
    original, texts = SentenceTransformer(base), tiny.sentences(80)
    attached = attach(original, models["sentence"])

    def scores(model):
        vectors = model.encode(texts)
        return model.similarity(vectors, vectors).numpy()[np.triu_indices(80, 1)]

    threshold = float(np.quantile(scores(original), 0.9))
    carried = carry_threshold(original, attached, texts, threshold)
    count = (scores(original) > threshold).sum()
    assert (scores(attached) > carried).sum() == count != (scores(attached) > threshold).sum()
    with pytest.raises(InputError, match="Only 0 pairs"):
        carry_threshold(original, attached, texts, 1.5)


def test_a_reranker_is_refused(base):
    encoder = SentenceTransformer(base)
    with pytest.raises(InputError, match="not a Reranker"):
        carry_threshold(encoder, Reranker(encoder), tiny.sentences(20), 0.5)
