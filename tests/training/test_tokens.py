import random

import pytest

from hf_cosdisc import DiscountTrainer, InputError
from hf_cosdisc.formula.matching import DEFAULT_PENALTIES
from hf_cosdisc.training import tokens
from tests.support import tiny


def rated(penalty_for_numbers, language="en"):
    """Ratings of word overlap, less so much where the two texts end in different numbers."""
    choose, rows = random.Random(0), []
    for row in tiny.text_pairs(90):
        number, top = choose.choice([5, 7]), 5
        label = row["label"] - penalty_for_numbers * top * (number != 5)
        texts = {"sentence1": f"{row['sentence1']} {number}", "sentence2": f"{row['sentence2']} 5"}
        rows.append(texts | {"label": label, "language": language})
    return rows


def train(base, data, **options):
    trainer = DiscountTrainer(base, data, level="tokens", layer=2, steps=1, cache=False, **options)
    return trainer.train().fit


def test_a_conflict_costs_what_the_ratings_say(base):
    ignored, punished = (train(base, rated(cost)).parameters for cost in (0, 1))
    assert punished.layers == (2,)
    assert ignored.penalties.number < 0.1 < 0.2 < punished.penalties.number
    # The pairs have no negations, and none is in another language.
    assert punished.penalties.negation == DEFAULT_PENALTIES.negation
    assert punished.penalties.language == DEFAULT_PENALTIES.language


def test_with_three_languages_each_is_a_fold(base, monkeypatch):
    seen, select = [], tokens.ForwardSelection
    monkeypatch.setattr(
        tokens,
        "ForwardSelection",
        lambda examples, *rest: seen.append(examples) or select(examples, *rest),
    )
    train(base, [rated(1, code) for code in ("de", "en", "fr")], allow_mismatch=True)
    left_out = [set(seen[0].language_keys[test]) for _, test in seen[0].splits()]
    assert left_out == [{"de"}, {"en"}, {"fr"}]


def test_only_level_tokens_takes_a_layer(base):
    with pytest.raises(InputError, match="layer can be chosen"):
        DiscountTrainer(base, tiny.text_pairs(20), level="sentence", layer=2)
