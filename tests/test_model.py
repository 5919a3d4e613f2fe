import math
import pickle

import datasets
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_cosdisc import CosDisc, DiscountTrainer, FrequencyTable
from hf_cosdisc.formula.discount import ExponentialDiscount, Line, PaperDiscount
from hf_cosdisc.formula.matching import Weighting
from tests.support import tiny

KINDS = ["word", "word-paper", "sentence", "sentence-paper", "tokens"]


def examples(kind, count=12, seed=0):
    return tiny.sides(
        (tiny.word_pairs if kind.startswith("word") else tiny.text_pairs)(count, seed)
    )


def test_a_word_vector_step_by_step(model, base, table):
    states, tokens = tiny.hidden_states(base, "the river banks failed")
    assert tokens[3:5] == ["bank", "##s"]
    t = model.fit.transform
    x = ((states[2:4, 3:5].mean(1) - t.mean) / t.scale).mean(0)
    x += (x @ t.basis.float() * t.gain) @ t.basis.float().T
    alpha = math.exp(0.02 * (-12 - max(-24, math.log2(table.floor))))
    np.testing.assert_allclose(
        model.encode("the river <t>banks</t> failed")[0], x / x.norm() / alpha, atol=1e-5
    )


def test_a_sentence_vector_step_by_step(models, base, table):
    states, _ = tiny.hidden_states(base, "the dogs.")
    the, dogs = (0.01 / (0.01 + p) for p in (table.frequency("the"), table.floor))
    weights = torch.tensor([0.1, the, dogs, dogs, 0.2, 0.1])
    x = models["sentence"].fit.transform((weights @ states[-1] / weights.sum())[None])
    np.testing.assert_allclose(models["sentence"].encode("the dogs.")[0], x / x.norm(), atol=1e-5)


def test_the_papers_method_tells_stop_words_apart(models, table):
    comparison = models["word-paper"].compare("<t>The</t> dog", "a <t>dog</t>")
    the, dog = (math.log2(table.frequency(word) * 772_855_468) for word in ("the", "dog"))
    assert comparison.score == pytest.approx(
        comparison.cosine / (1 + 0.005 * (1 - the)) / (1 + 0.004 * (5 - dog))
    )


@pytest.mark.parametrize("kind", KINDS[:4])
def test_compare_agrees_with_the_vectors(models, kind):
    model, (first, second) = models[kind], examples(kind)
    a, b, comparison = model.encode(first), model.encode(second), model.compare(first, second)
    assert (a.shape, a.dtype) == ((12, 32), np.float32)
    np.testing.assert_allclose(model.similarity_pairwise(a, b), comparison.score, atol=1e-5)
    np.testing.assert_allclose(model.similarity(a, b).diagonal(), comparison.score, atol=1e-5)
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    np.testing.assert_allclose(comparison.score / lengths, comparison.cosine, atol=1e-5)


@given(st.sampled_from(KINDS), st.integers(0, 99), st.integers(1, 9), st.permutations(range(8)))
def test_symmetry_and_independence_of_order_and_batch(models, kind, seed, batch_size, order):
    first, second = examples(kind, 12, seed)
    expected = models[kind].compare(first, second).score[order]
    comparison = models[kind].compare(
        [second[n] for n in order], [first[n] for n in order], batch_size=batch_size
    )
    np.testing.assert_allclose(comparison.score, expected, atol=1e-5)


@given(st.floats(-30, 30), st.integers(0, 99))
def test_zero_slope_is_cosine(model, b, seed):
    for discount in PaperDiscount(Line(0, b), Line(0, b)), ExponentialDiscount(0, b, -30, 0):
        comparison = CosDisc(model.backbone, model.fit.with_parameters(discount=discount)).compare(
            *examples("word", 3, seed)
        )
        np.testing.assert_allclose(comparison.score, comparison.cosine, atol=1e-6)


@given(st.text(st.characters(), min_size=1), st.data())
def test_any_text_gives_a_finite_vector_or_a_clear_error(models, text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    span = start, data.draw(st.integers(start + 1, len(text)))
    for model, item in (models["word"], (text, span)), (models["sentence"], text):
        try:
            assert np.isfinite(model.encode([item])).all()
        except ValueError as error:
            assert str(error).startswith("row 0: ")


def test_one_bare_item_and_no_items(model):
    for item in "a <t>bank</t>", ("a bank", "bank"), ("a bank", (2, 6)):
        np.testing.assert_array_equal(model.encode(item), model.encode(["a <t>bank</t>"]))
    assert model.encode(("a <t>bank</t>", "a <t>dog</t>")).shape == (2, 32)
    assert model.encode([]).shape == (0, 32)
    assert model.compare([], []).same.shape == (0,)


def test_all_bad_rows_are_listed_before_the_model_runs(model, monkeypatch):
    monkeypatch.setattr(model.backbone, "encoder", None)
    rows = ["a <t>bank</t>"] * 40_000
    with pytest.raises(
        ValueError, match=r"(?s)row 7 of uses_a.*row 39999 of uses_a.*row 0 of uses_b"
    ):
        model.compare([*rows[:7], None, *rows[8:-1], 3], ["no marker", *rows[1:]])
    with pytest.raises(ValueError, match="2 and 1: row 1"):
        model.compare(rows[:2], rows[:1])


def test_each_side_has_its_language(model):
    comparison = model.compare("a <t>dog</t>", "un <t>chien</t>", language=("en", "fr"))
    assert comparison.frequency_b == pytest.approx(
        FrequencyTable.from_wordfreq("fr").frequency("chien")
    )
    assert not model.compare("<t>txakur</t>", "<t>katu</t>", language="eu").seen_a[0]


def test_low_coverage_is_loud(model, caplog):
    model.compare("a <t>dog</t>", "a <t>cat</t>")
    assert not caplog.text
    model.compare("un <t>chien</t>", "un <t>chat</t>")
    assert "Low coverage: 2 of the 2" in caplog.text


def test_levels_refuse_what_they_cannot_do(models):
    with pytest.raises(ValueError, match='level="word"'):
        models["sentence"].encode("a <t>dog</t>")
    with pytest.raises(ValueError, match="no single vector"):
        models["tokens"].encode("a dog")
    with pytest.raises(ValueError, match="no prediction"):
        _ = models["sentence"].compare("a dog", "a cat").same


def test_tokens_scores_a_copy_one_and_reads_to_the_end(models):
    long = " ".join(tiny.sentences(40))
    comparison = models["tokens"].compare(
        [long, "the the", "", long + " zephyr"], [long, "the", "a dog", long + " 99"]
    )
    assert comparison.score[0] == pytest.approx(1) and comparison.score.max() <= 1
    assert comparison.score[2] == 0
    assert comparison.score[3] < 1 - 1e-5


def test_the_signature_follows_what_changes_a_score(models, saved, base):
    changed = [
        CosDisc.from_pretrained(saved, frequencies={"dog": 1}),
        CosDisc.from_pretrained(saved, language="fr"),
        CosDisc.from_pretrained(saved, language=("en", "fr")),
        CosDisc(models["word"].backbone, models["word"].fit.with_parameters(layers=(1, 3))),
    ]
    signatures = {model.signature for model in [*models.values(), *changed]}
    assert len(signatures) == 9
    assert not any(base in signature or "\n" in signature for signature in signatures)


def test_a_pickled_model_scores_alike(model):
    use = "a [SEP] <t>bank</t>"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).encode(use), model.encode(use))


def test_a_split_word_can_count_once(base):
    plain = CosDisc.plain(base, level="sentence")
    model = CosDisc(
        plain.backbone, plain.fit.with_parameters(weighting=Weighting(1e9, 0, 0, per_word=True))
    )
    states, tokens = tiny.hidden_states(base, "dog xyz, cat")
    assert tokens[1:7] == ["dog", "x", "##y", "##z", ",", "cat"]
    expected = (states[-1, 1] + states[-1, 2:5].mean(0) + states[-1, 6]).numpy()
    np.testing.assert_allclose(
        model.encode("dog xyz, cat")[0], expected / np.linalg.norm(expected), atol=1e-5
    )


def test_two_languages_at_load_serve_the_two_sides(saved):
    counts = [{"bank": 1, "a": 3}, {"bank": 1, "a": 7}]
    model = CosDisc.from_pretrained(saved, frequencies=counts, language=("en", "fr"))
    comparison = model.compare("a <t>bank</t>", "a <t>bank</t>")
    assert (comparison.frequency_a[0], comparison.frequency_b[0]) == pytest.approx((1 / 4, 1 / 8))
    with pytest.raises(ValueError, match="for one language"):
        CosDisc.from_pretrained(saved, frequencies=counts)


def test_a_whole_table_is_not_read_as_its_column_names(models):
    rows = datasets.Dataset.from_dict({"a": ["a dog", "a cat"], "b": ["the dog", "the king"]})
    frame, model = rows.to_pandas(), models["sentence"]
    for table in frame[["a"]], rows, rows.data.table:
        with pytest.raises(ValueError, match="whole table"):
            model.compare(table, table)
    for first, second in (frame["a"], frame["b"]), (rows["a"], rows.data["b"]):
        assert len(model.compare(first, second)) == 2


def test_a_pair_past_the_limit_is_refused_before_the_model_runs(models, monkeypatch):
    model, long = models["tokens"], "the dog " * 40_000
    assert 0 < model.compare(long[:60_000], "a dog").score[0] < 1
    monkeypatch.setattr(model.backbone, "encoder", None)
    with pytest.raises(ValueError, match=r"row 1: .*two texts of 50,000"):
        model.compare(["a", long], ["a", long])


def test_a_long_text_is_the_weighted_sum_of_its_windows(base):
    halves = " ".join(["dog"] * 40), " ".join(["cat"] * 40)
    mean = sum(tiny.hidden_states(base, half)[0][-1].mean(0) for half in halves)
    vector = CosDisc.plain(base, level="sentence").encode(["a", " ".join(halves)])[1]
    np.testing.assert_allclose(vector, mean / mean.norm(), atol=1e-5)


def test_a_printed_result_shows_the_predictions(models):
    result = models["word"].compare("a <t>dog</t>", "the <t>dog</t> sat")
    assert f"same={result.same!r}, probability={result.probability!r}" in str(result)
    assert "same" not in str(models["sentence"].compare("a dog", "a cat"))


@pytest.mark.parametrize("option", [{"dtype": "bfloat16"}, {"device": "meta"}, {"revision": "v2"}])
def test_a_loaded_model_refuses_options_that_it_cannot_apply(model, saved, option):
    for call in (
        lambda: CosDisc.from_pretrained(model, **option),
        lambda: CosDisc.plain(model, **option),
        lambda: DiscountTrainer(model, tiny.word_pairs(40), **option).train(),
    ):
        with pytest.raises(ValueError, match=f"keeps its {min(option)}"):
            call()
    same = CosDisc.from_pretrained(model, dtype="float32", device=model.backbone.device)
    assert same.signature == model.signature
