import json

import numpy as np
import pandas
import pytest
from scipy import stats

from hf_cosdisc import InputError, compare_systems
from hf_cosdisc.data.outputs import from_table
from hf_cosdisc.formula.statistics import holm, mean_intervals, paired_p_values
from hf_cosdisc.inputs.levels import TokenLevel
from tests.support import tiny

BASE, REFERENCES = tiny.sides(tiny.text_pairs(30))
BETTER = [text + " pebble" for text in REFERENCES]


def test_means_and_differences_are_those_of_the_scores(models, monkeypatch):
    model, read, batch = models["tokens"], [], TokenLevel.batch
    base, better = (model.compare(texts, REFERENCES).score for texts in (BASE, BETTER))
    monkeypatch.setattr(
        TokenLevel, "batch", lambda self, uses: read.extend(uses) or batch(self, uses)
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
    differences = np.random.default_rng(0).normal(0.3, 1, 14)
    exact = stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", n_resamples=np.inf
    )
    assert paired_p_values(differences[None], 0)[0] == pytest.approx(exact.pvalue, abs=0.015)
    values = np.random.default_rng(1).normal(size=400)
    expected = stats.norm.interval(0.95, values.mean(), stats.sem(values))
    assert mean_intervals(values[None], 0)[0] == pytest.approx(expected, abs=0.01)
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


def test_equal_systems_differ_at_the_stated_rate():
    scores = np.random.default_rng(0).beta(8, 2, (2, 2000, 40))
    assert 0.035 < (paired_p_values(scores[0] - scores[1], 0) < 0.05).mean() < 0.065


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
