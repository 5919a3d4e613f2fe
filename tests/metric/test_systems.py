import json

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hf_cosdisc import InputError, compare_systems
from hf_cosdisc.data.outputs import from_table
from hf_cosdisc.formula.statistics import holm, mean_intervals
from hf_cosdisc.inputs.levels import TokenLevel
from hf_cosdisc.metric.systems import MIN_ROWS, paired_test
from tests.support import tiny

BASE, REFERENCES = tiny.sides(tiny.text_pairs(30))
BETTER = [text + " pebble" for text in REFERENCES]


def test_means_and_differences_are_those_of_the_scores(models, monkeypatch):
    model, read, tokenise = models["tokens"], [], TokenLevel.tokenize
    base, better = (model.compare(texts, REFERENCES).score for texts in (BASE, BETTER))
    monkeypatch.setattr(
        TokenLevel, "tokenize", lambda self, uses: read.extend(uses) or tokenise(self, uses)
    )
    result = compare_systems({"base": BASE, "new": BETTER, "again": BASE}, REFERENCES, model=model)
    assert len(read) == len({*BASE, *BETTER, *REFERENCES})
    assert result["base"].mean == pytest.approx(base.mean()) and result["base"].p_value is None
    assert result["new"].difference == pytest.approx((better - base).mean(), abs=1e-6)
    assert result["new"].difference_interval[0] > 0 and result["new"].p_value < 0.001
    assert result["again"].p_value == 1 and model.signature in str(result)


def test_a_seed_repeats_itself_and_a_table_will_do(saved):
    systems = {"base": BASE, "new": BASE[::-1]}
    first, second, other = (
        compare_systems(given, REFERENCES, model=saved, seed=seed).to_dict()["systems"]
        for given, seed in [(systems, 0), (pandas.DataFrame(systems), 0), (systems, 1)]
    )
    assert first == second != other


def test_the_statistics_against_scipy():
    values = np.random.default_rng(1).normal(size=400)
    expected = stats.norm.interval(0.95, values.mean(), stats.sem(values))
    assert mean_intervals(values[None], 0)[0] == pytest.approx(expected, abs=0.01)
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize(
    "systems, message",
    [
        ({"a": BASE, "b": BASE[1:]}, "b has 29 outputs, and there are 30"),
        ({"a": BASE, "b": [*BASE[1:], None]}, "row 29 of b"),
        ([BASE], "under the systems' names"),
        ({}, "needs a system"),
    ],
)
def test_bad_systems(saved, systems, message):
    with pytest.raises(InputError, match=message):
        compare_systems(systems, REFERENCES, model=saved)


@pytest.fixture
def evaluate(cosdisc, saved):
    def run(*arguments):
        done = cosdisc("evaluate", *arguments, "-m", saved, "--json")
        assert done.returncode == 0, done.stderr
        return [system["scores"] for system in json.loads(done.stdout)["systems"].values()]

    return run


def test_line_files_and_a_table_agree_with_python(evaluate, write, saved, tmp_path):
    base, second = ["", *BASE[1:]], [*[""] * 29, BASE[-1]]
    references = list(zip(REFERENCES, second, strict=True))
    result = compare_systems({"a": base, "b": BETTER}, references, model=saved)
    expected = [system.scores for system in result.values()]
    assert (expected[0][0], expected[0][-1]) == pytest.approx((0, 1), abs=1e-5)
    files = [
        write("a.txt", "\ufeff" + "\r\n".join(base) + "\r\n\r\n"),
        write("b.txt", "\n".join(BETTER).replace(" ", "\u2028", 1)),
        *("-r", write("r1.txt", "\n".join(REFERENCES) + "\n")),
        *("-r", write("r2.txt", "\n".join(second))),
    ]
    np.testing.assert_allclose(evaluate(*files), expected, atol=1e-5)
    columns = {
        "id": range(30),
        "source": BASE,
        "a": base,
        "b": BETTER,
        "ref1": REFERENCES,
        "Ref 2": second,
    }
    pandas.DataFrame(columns).to_csv(tmp_path / "all.csv", sep=";")
    np.testing.assert_allclose(
        evaluate(tmp_path / "all.csv", "--system-column", "a", "--system-column", "b"),
        expected,
        atol=1e-5,
    )


def test_a_row_without_a_systems_output(write):
    with pytest.raises(InputError, match="line 1: there is no 'b'"):
        from_table(
            write("a.jsonl", '{"ref": "x", "a": "x"}\n{"ref": "x", "a": "x", "b": "x"}'),
            {"system": ["a", "b"]},
        )


def test_files_of_unequal_length(cosdisc, write):
    done = cosdisc("evaluate", "-r", write("ref.txt", "a\nb\nc\n"), write("sys.txt", "a\nb\n"))
    assert done.returncode == 2 and "has 2 lines" in done.stderr and "has 3." in done.stderr


DOSES = [f"she went to the doctor on day {day}" for day in range(2, 10)]
CLOSE = [f"{text} ." for text in DOSES]
BROKEN = [*CLOSE[:3], "she went to the doctor on day 70", "", DOSES[5], *CLOSE[6:]]


def test_each_system_has_its_own_flags_and_the_rows_that_fell(models):
    model = models["tokens"]
    result = compare_systems({"old": CLOSE, "new": BROKEN}, DOSES, model=model)
    assert result["new"].flags == [[], [], [], ["number"], ["empty"], [], [], []]
    assert result["new"].flag_counts == {"number": 1, "negation": 0, "language": 0, "empty": 1}
    assert not any(result["old"].flag_counts.values())
    empty, number = result["new"].worst_rows  # Not the row that rose, nor those that stayed.
    assert (empty.row, empty.score, number.row, number.flags) == (4, 0, 3, ["number"])
    texts = number.output, number.first_output, number.references
    assert texts == (BROKEN[3], CLOSE[3], [DOSES[3]])
    expected = model.compare([BROKEN[3], CLOSE[3]], [DOSES[3]] * 2).score
    assert (number.score, number.first_score) == pytest.approx(expected, abs=1e-5)
    assert f"[number] {BROKEN[3]}" in str(result)


def test_a_lone_system_lists_its_lowest_rows(saved):
    result = compare_systems({"only": BASE}, REFERENCES, model=saved, worst=3)
    assert [row.score for row in result["only"].worst_rows] == sorted(result["only"].scores)[:3]
    assert "The lowest scores" in str(result) and result.regressions == []


def test_words_have_no_flags(saved):
    outputs, references = tiny.sides(tiny.word_pairs(6))
    result = compare_systems({"a": outputs, "b": references}, references, model=saved, level="word")
    assert result["b"].flag_counts == {} and "flagged" not in str(result)


@pytest.mark.parametrize("rows", [1, 5, 6, 30])
def test_the_interval_the_p_value_and_the_regressions_agree(saved, rows):
    outputs = {"copy": REFERENCES[:rows], "worse": BASE[:rows], "again": REFERENCES[:rows]}
    result = compare_systems(outputs, REFERENCES[:rows], model=saved)
    low, high = result["worse"].difference_interval
    assert low <= result["worse"].difference <= high
    assert (high < 0) == (result["worse"].p_value < 0.05) == (rows >= 6)
    assert result.regressions == ["worse"] * (rows >= 6) and not result["again"].worst_rows
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.fixture
def gate(cosdisc, write, saved):
    def run(*systems, references=REFERENCES, options=("--fail-on-regression",)):
        files = [write(f"{n}.txt", "\n".join(texts) + "\n") for n, texts in enumerate(systems)]
        reference_file = write("ref.txt", "\n".join(references))
        return cosdisc("evaluate", "-r", reference_file, *files, "-m", saved, *options)

    return run


def test_only_a_significant_fall_fails_and_only_if_asked(gate):
    done = gate(BETTER, BETTER, BASE)
    assert done.returncode == 1 and "fell most below" in done.stdout
    assert done.stderr.count("Regression: ") == 1 and "2.txt scores below" in done.stderr
    assert gate(BETTER, BASE, options=()).returncode == 0
    assert gate(BASE, BETTER).returncode == 0
    assert gate(BETTER, ["", *BETTER[1:]]).returncode == 0


def test_a_failure_still_prints_whole_json(gate):
    done = gate(BETTER, ["", *BASE[1:]], options=("--fail-on-regression", "--json", "--worst", 1))
    printed = json.loads(done.stdout)
    [name] = printed["regressions"]
    [row] = printed["systems"][name]["worst_rows"]
    assert (done.returncode, row["where"], row["flags"]) == (1, "line 1", ["empty"])
    assert printed["systems"][name]["flag_counts"]["empty"] == 1


def test_a_gate_that_could_never_fail_is_refused(gate):
    for done in gate(BASE), gate(BETTER[:5], BASE[:5], references=REFERENCES[:5]):
        assert done.returncode == 2 and "could never fail" in done.stderr


def test_the_command_takes_the_task(gate, saved):
    printed = json.loads(gate(BETTER, options=("--task", "answers", "--json")).stdout)
    expected = compare_systems({"a": BETTER}, REFERENCES, model=saved, task="answers")
    [system] = printed["systems"].values()
    assert system["scores"] == expected["a"].scores and "task:answers" in printed["signature"]


def test_the_p_value_is_that_of_scipys_exact_test():
    differences = np.random.default_rng(0).normal(0.3, 1, 14)
    exact = stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", n_resamples=np.inf
    )
    assert paired_test(differences[None], 0)[0][0] == pytest.approx(exact.pvalue, abs=0.015)


def test_on_normal_data_the_interval_is_students():
    differences = np.random.default_rng(1).normal(0.2, 1, 400)
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert paired_test(differences[None], 0)[1][0] == pytest.approx(expected, abs=0.005)


@given(rows=st.integers(1, 80), ties=st.sampled_from([0, 0.5, 0.9]), seed=st.integers(0, 10**6))
def test_the_interval_leaves_out_zero_exactly_when_p_is_below_the_level(rows, ties, seed):
    random = np.random.default_rng(seed)
    # Skewed and coarse differences, about two standard errors from 0, where the two could part.
    noise = random.exponential(1, (30, rows)) - 1
    differences = (noise + random.choice([-2, 2], (30, 1)) / rows**0.5).round(1)
    differences *= random.random((30, rows)) >= ties
    p_values, intervals = paired_test(differences, seed)
    lows, highs = intervals.T
    assert (((lows > 0) | (highs < 0)) == (p_values < 0.05)).all()
    means = differences.mean(1)
    assert (lows <= means + 1e-9).all() and (means - 1e-9 <= highs).all()


def test_the_intervals_ends_are_where_the_test_starts_to_reject():
    differences = np.random.default_rng(2).exponential(1, 25)
    low, high = paired_test(differences[None], 0)[1][0]
    shifts = np.array([low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6])
    p_values, _ = paired_test(differences - shifts[:, None], 0)
    assert (p_values < 0.05).tolist() == [True, False, False, True]


@pytest.mark.parametrize("rows", [10, 40])
def test_equal_systems_differ_at_the_stated_rate(rows):
    old, new = np.random.default_rng(0).beta(8, 2, (2, 1000, rows))
    assert 0.03 < (paired_test(new - old, 0)[0] < 0.05).mean() < 0.07


def test_the_fewest_rows_that_can_show_a_difference():
    p_value, interval = paired_test(np.ones((1, MIN_ROWS - 1)), 0)
    assert p_value > 0.05 and np.isinf(interval).all()
    assert paired_test(np.ones((1, MIN_ROWS)), 0)[0] < 0.05
