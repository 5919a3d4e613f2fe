import json
import random
from typing import get_args

import numpy as np
import pytest
from scipy import stats

from hf_cosdisc import CosDisc, InputError, rank_change
from hf_cosdisc.formula.calibration import Calibration
from hf_cosdisc.words.change_measures import RANGES, Measure, TwoSamples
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
    apart = TwoSamples("senses", np.eye(4), np.arange(4) < 2, np.eye(2)[[0, 0, 1, 1]])
    assert apart.change() == pytest.approx(1)


def test_unchanged_words_are_flagged_at_the_stated_rate():
    generator, flagged = np.random.default_rng(0), []
    for _ in range(600):
        vectors = generator.normal(1, 1, (16, 4))
        samples = TwoSamples("pairwise", vectors @ vectors.T, np.arange(16) < 6)
        flagged.append(samples.p_value(generator, 500) < 0.05)
    assert 0.025 < np.mean(flagged) < 0.075


def test_the_interval_and_the_p_value_agree_with_scipys():
    generator, is_before = np.random.default_rng(0), np.arange(14) < 7
    vectors = generator.normal(size=(14, 4)) + 0.5 * np.where(is_before, 1, -1)[:, None]
    samples = TwoSamples("pairwise", vectors @ vectors.T, is_before)
    rows = np.arange(7), np.arange(7, 14)

    def change(before, after):
        return 1 - (vectors[before.astype(int)] @ vectors[after.astype(int)].T).mean()

    exact = stats.permutation_test(rows, change, n_resamples=np.inf, alternative="greater")
    assert samples.p_value(generator, 5000) == pytest.approx(exact.pvalue, rel=0.4)
    expected = stats.bootstrap(rows, change, method="percentile", n_resamples=3000, random_state=0)
    low, high = expected.confidence_interval
    assert samples.interval(generator) == pytest.approx((low, high), abs=0.1 * (high - low))


def test_a_changed_word_takes_as_many_shuffles_among_any_number_of_words(monkeypatch):
    is_before = np.arange(40) < 20
    vectors = np.random.default_rng(0).normal(size=(40, 8)) + 3.0 * is_before[:, None]
    samples = TwoSamples("contrast", vectors @ vectors.T, is_before)
    shuffles, changes = [], TwoSamples.changes

    def counting(self, before, after):
        shuffles[-1] += len(before)
        return changes(self, before, after)

    monkeypatch.setattr(TwoSamples, "changes", counting)
    for words in 50, 400, 5000:
        shuffles.append(0)
        assert samples.p_value(np.random.default_rng(0), 150 * words) * words < 0.01
    assert shuffles == [5001] * 3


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
    assert result.reasons == {
        "unseen": "it needs 5 uses in each period, and has 0 before and 0 after"
    }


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
