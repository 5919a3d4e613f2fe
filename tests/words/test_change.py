import json
import random
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from hf_cosdisc import CosDisc, InputError, rank_change
from hf_cosdisc.formula.calibration import Calibration
from hf_cosdisc.words import change_measures
from hf_cosdisc.words.change_measures import RANGES, History, Measure, changes
from tests.support import tiny


def uses(word, seed, changed=False, count=20):
    context = "9 9 9 9 9 9 money ! " * changed
    return [
        f"{' '.join(text.split()[:3])} {context}<t>{word}</t>"
        for text in tiny.sentences(count, seed)
    ]


WORDS = ["walnut", "pebble", "zephyr"]
BEFORE = {word: uses(word, 0) for word in WORDS}
AFTER = {word: uses(word, 1, word == "pebble") for word in WORDS}


@pytest.mark.parametrize("measure", get_args(Measure))
def test_the_changed_word_ranks_first_and_alone_is_significant(model, measure):
    middling = float(np.median(model.compare(BEFORE["pebble"], AFTER["walnut"]).score))
    model = CosDisc(
        model.backbone, model.fit.with_parameters(calibration=Calibration(middling, 8, 0, 0))
    )
    first, *others = rank_change(model, BEFORE, AFTER, measure=measure).changes
    assert first.word == "pebble" and first.p_value < 0.01 and first.uses == (20, 20)
    assert first.interval[0] <= first.change <= first.interval[1]
    assert measure not in RANGES or min(other.interval[0] for other in others) >= 0
    assert min(other.p_value for other in others) > 0.05
    assert first.p_value == pytest.approx(3 * first.uncorrected_p_value)
    assert first.before[0] in BEFORE["pebble"] and first.after[0] in AFTER["pebble"]


def test_the_measures_by_hand(model):
    a, b = (model.encode(period["pebble"]).astype(float) for period in (BEFORE, AFTER))
    within = np.mean([(side @ side.T)[np.triu_indices(20, 1)].mean() for side in (a, b)])
    expected = {
        "pairwise": 1 - (a @ b.T).mean(),
        "prototype": 1 - a.sum(0) @ b.sum(0) / np.linalg.norm(a.sum(0)) / np.linalg.norm(b.sum(0)),
        "contrast": within - (a @ b.T).mean(),
    }
    for measure, value in expected.items():
        result = rank_change(model, BEFORE, AFTER, ["pebble"], measure=measure)
        assert result.changes[0].change == pytest.approx(value, abs=1e-5)
    assert result.ranking == [("pebble", pytest.approx(-value, abs=1e-5))]


def test_divergence_by_hand_from_the_probabilities_of_compare(model):
    moving = replace(model.fit.parameters.calibration, length_slope=-0.1, form_gap=0.1)
    model = CosDisc(model.backbone, model.fit.with_parameters(calibration=moving))
    later = [use.replace("pebble<", "pebbles<") for use in AFTER["pebble"]]
    both = BEFORE["pebble"] + later
    same = model.compare(np.repeat(both, 40).tolist(), both * 40).probability.reshape(40, 40)
    bits = [1 - stats.entropy([row[:20].sum(), row[20:].sum()], base=2) for row in same]
    result = rank_change(model, BEFORE, {"pebble": later}, ["pebble"])
    assert result.measure == "divergence"
    assert result.changes[0].change == pytest.approx(np.mean(bits), rel=1e-3)


def test_with_sure_senses_divergence_is_jensen_and_shannons():
    generator = np.random.default_rng(0)
    for _ in range(20):
        senses, is_before = generator.integers(4, size=30), np.arange(30) < 11
        shares = (np.bincount(senses[side], minlength=4) for side in (is_before, ~is_before))
        expected = jensenshannon(*shares, base=2)
        sides = (senses[:, None] == senses) * 1.0, is_before[None], ~is_before[None]
        assert changes("senses", *sides) == pytest.approx(expected)
        assert changes("divergence", *sides) == pytest.approx(expected**2)


def test_by_default_a_period_against_itself_has_no_change_with_or_without_a_threshold(model, base):
    mixed = {"pebble": BEFORE["pebble"] + AFTER["pebble"]}
    for fit, measure in (model, "divergence"), (CosDisc.plain(base), "prototype"):
        result = rank_change(fit, mixed, mixed)
        assert result.measure == measure
        assert result.changes[0].change == pytest.approx(0, abs=1e-9)
        assert result.changes[0].p_value == 1
    with pytest.raises(InputError, match="another measure"):
        rank_change(CosDisc.plain(base), mixed, mixed, measure="divergence")


@pytest.mark.parametrize("sizes", [(6, 10), (3, 8, 4, 6, 3)])
def test_unchanged_words_are_flagged_at_the_stated_rate(sizes):
    generator, periods, flagged = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes), []
    for seed in range(400):
        vectors = generator.normal(1, 1, (len(periods), 4))
        history = History("pairwise", vectors @ vectors.T, periods, seed)
        flagged.append(history.largest_shift(500)[1] < 0.05)
    assert 0.025 < np.mean(flagged) < 0.08


def test_a_small_period_at_the_edge_does_not_draw_the_shift_to_itself():
    generator, periods, cuts = np.random.default_rng(0), np.repeat(range(3), [5, 50, 50]), []
    for seed in range(30):
        senses = np.where(
            generator.random(105) < 0.4 * (periods == 2), 9, generator.integers(8, size=105)
        )
        history = History("divergence", (senses[:, None] == senses) * 1.0, periods, seed)
        cuts.append(history.largest_shift(500)[0])
    assert cuts.count(2) >= 28


def test_the_interval_and_the_p_value_agree_with_scipys():
    generator, is_before = np.random.default_rng(0), np.arange(14) < 7
    vectors = generator.normal(size=(14, 4)) + 0.5 * np.where(is_before, 1, -1)[:, None]
    history = History("pairwise", vectors @ vectors.T, 1 - is_before, 0)
    rows = np.arange(7), np.arange(7, 14)

    def change(before, after):
        return 1 - (vectors[before.astype(int)] @ vectors[after.astype(int)].T).mean()

    exact = stats.permutation_test(rows, change, n_resamples=np.inf, alternative="greater")
    assert history.largest_shift(5000)[1] == pytest.approx(exact.pvalue, rel=0.4)
    expected = stats.bootstrap(rows, change, method="percentile", n_resamples=3000, random_state=0)
    low, high = expected.confidence_interval
    assert history.across(1).interval == pytest.approx((low, high), abs=0.1 * (high - low))


def test_a_changed_word_takes_as_many_shuffles_among_any_number_of_words(monkeypatch):
    is_before = np.arange(40) < 20
    vectors = np.random.default_rng(0).normal(size=(40, 8)) + 3.0 * is_before[:, None]
    history, shuffles = History("contrast", vectors @ vectors.T, 1 - is_before, 0), []

    def counting(measure, likeness, before, after):
        shuffles[-1] += len(before)
        return changes(measure, likeness, before, after)

    monkeypatch.setattr(change_measures, "changes", counting)
    for words in 50, 400, 5000:
        shuffles.append(0)
        assert history.largest_shift(150 * words)[1] * words < 0.01
    assert shuffles == [5501] * 3


def test_corpora_with_inflected_forms_and_the_reason_for_a_skip(model):
    def corpus(period, form):
        texts = (text for listed in period.values() for text in listed)
        return [text.replace("<t>pebble</t>", form) for text in texts if text.count("pebble") < 2]

    result = rank_change(
        model,
        corpus(BEFORE, "pebble"),
        iter(corpus(AFTER, "pebbles")),
        ["walnut", "Pebble", "unseen"],
    )
    assert result.ranking[0][0] == "Pebble" and min(result.changes[0].uses) >= 15
    assert result.reasons == {"unseen": "it needs 5 uses in each of two periods, and has 0 + 0"}


def test_a_table_of_the_users_own_is_kept(saved, table):
    model, texts = (
        CosDisc.from_pretrained(saved, frequencies=table),
        [f"{n} walnut" for n in range(6)],
    )
    result = rank_change(model, texts, texts, ["walnut"])
    assert result.changes[0].frequency == pytest.approx(table.frequency("walnut"))


def test_wordfreq_is_kept_if_asked_for(saved):
    model = CosDisc.from_pretrained(saved, frequencies="wordfreq")
    texts = [f"{n} walnut" for n in range(6)]
    result = rank_change(model, texts, texts, ["walnut"])
    assert result.changes[0].frequency == pytest.approx(model.frequencies.frequency("walnut"))


@pytest.mark.parametrize("early, late", [("before", "after"), ("9", "10")])
def test_the_order_of_periods(model, write, early, late):
    rows = [
        f"walnut,{name},{text}"
        for name, period_uses in [(early, BEFORE), (late, AFTER)]
        for text in period_uses["walnut"]
    ]
    result = rank_change(model, write("uses.csv", "\n".join(["word,period,text", *rows])))
    assert result.changes[0].before[0] in BEFORE["walnut"]


@pytest.fixture
def dwug(tmp_path):
    for word in WORDS:
        rows = ["lemma\tgrouping\tidentifier\tcontext\tindexes_target_token"]
        for period, period_uses in (1, BEFORE), (2, AFTER):
            for n, marked in enumerate(period_uses[word]):
                start, text = marked.index("<t>"), marked.replace("<t>", "").replace("</t>", "")
                rows.append(
                    f"{word}_nn\t{period}\t{period}-{n}\t{text}\t{start}:{start + len(word)}"
                )
        random.Random(0).shuffle(body := rows[1:])
        (tmp_path / f"{word}_nn").mkdir()
        (tmp_path / f"{word}_nn" / "uses.csv").write_text("\n".join([rows[0], *body]), "utf-8")
    return tmp_path


def test_files_of_uses_in_python_and_on_the_command_line(model, dwug, cosdisc, saved):
    expected = [entry.change for entry in rank_change(model, BEFORE, AFTER).changes]
    assert [entry.change for entry in rank_change(model, dwug).changes] == pytest.approx(
        expected, abs=1e-5
    )
    printed = json.loads(cosdisc("change", dwug, "-m", saved, "--json").stdout)["changes"]
    assert [entry["change"] for entry in printed] == pytest.approx(expected, abs=1e-5)
    assert "money ! [pebble]" in cosdisc("change", dwug, "-w", "pebble", "-m", saved).stdout
    printed = json.loads(cosdisc("senses", "pebble", dwug, "-m", saved, "--json").stdout)
    assert printed["periods"] == ["1"] * 20 + ["2"] * 20


def test_refusals(models, model):
    with pytest.raises(InputError, match='level "word"'):
        rank_change(models["sentence"], BEFORE, AFTER)
    with pytest.raises(InputError, match="name the words"):
        rank_change(model, ["a dog"], ["a cat"])
    with pytest.raises(InputError, match="use 1 of 'dog'"):
        rank_change(model, {"dog": ["two dogs", "a cat"]}, {"dog": []})
    with pytest.raises(InputError, match="limit is 5,000"):
        rank_change(model, ["a"], ["a"], [f"w{n}" for n in range(5001)])


def test_one_word_has_no_correlation_with_frequency(model):
    result = rank_change(model, BEFORE, AFTER, ["walnut"])
    assert np.isnan(result.frequency_correlation)
    assert result.to_dict()["frequency_correlation"] is None
