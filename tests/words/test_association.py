import csv
import json
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from hf_cosdisc import CosDisc, InputError, association_test
from hf_cosdisc.words import association
from tests.support import tiny

X, Y = tiny.WORDS[14:26:2], tiny.WORDS[15:26:2]
A, B = tiny.WORDS[26:28], tiny.WORDS[28:30]


def effect(scores):
    """From the (targets, attributes) scores."""
    s = scores[:, :2].mean(1) - scores[:, 2:].mean(1)
    return (s[:6].mean() - s[6:].mean()) / s.std()


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def result(model):
    return association_test(model, X, Y, A, B, names=["$x^$", "_<y>", "=a", "b"])


@pytest.mark.parametrize("kind", ["word", "word-paper", "sentence-paper"])
def test_without_the_discount_encode_is_the_same_fit_without_alpha(models, kind):
    model, mark = models[kind], "<t>{}</t>" if "word" in kind else "{}"
    texts = [f"a {mark.format(word)}" for word in ("the", "river", "paper")]
    without = CosDisc(model.backbone, model.fit.with_parameters(discount=None))
    assert model.encode(texts, discount=False) == pytest.approx(without.encode(texts), abs=1e-6)
    assert model.encode(texts) != pytest.approx(without.encode(texts), abs=1e-4)


def test_the_effects_are_those_of_the_models_scores(model, result):
    uses = [f"This is <t>{word}</t>." for word in X + Y + A + B]
    vectors = model.encode(uses)
    assert result.effect_size == pytest.approx(effect(vectors[:12] @ vectors[12:].T), abs=3e-5)
    cosines = 1 - cdist(vectors[:12], vectors[12:], "cosine")
    assert result.undiscounted_effect_size == pytest.approx(effect(cosines), abs=3e-5)
    assert abs(result.effect_size - result.undiscounted_effect_size) > 1e-4
    swapped = association_test(model, Y, X, A, B)
    assert swapped.adjusted_effect_size == pytest.approx(-result.adjusted_effect_size, abs=1e-4)
    assert swapped.p_value + result.p_value == pytest.approx(1 + 1 / 924)
    rates = [1e6 * 2 ** model.frequencies.look_up(word)[0] for word in (A[1], A[0])]
    listed = result.to_dict()["lists"][2]["per_million"]
    assert [listed["least"], listed["most"]] == pytest.approx(rates)


@pytest.mark.parametrize("level, mark", [("word", "<t>{}</t>"), ("sentence", "{}")])
def test_a_words_vector_is_the_mean_over_its_templates(models, level, mark):
    model, words = models[level], X + Y + A + B
    test = association_test(model, X, Y, A, B, contexts=["the {} {is}", "<t>{word}</t> was"])
    mean = model.encode([f"the {mark.format(word)} {{is}}" for word in words], discount=False)
    mean += model.encode([f"{mark.format(word)} was" for word in words], discount=False)
    cosines = 1 - cdist(mean[:12], mean[12:], "cosine")
    assert test.undiscounted_effect_size == pytest.approx(effect(cosines), abs=1e-3)


def test_a_corpus_gives_words_as_they_are_spelled(model):
    corpus = [f"{start} {word}" for word in X + Y + A + B for start in ("a", "the", "in")]
    corpus += ["a {} of", "a Rose", "a rose", "the roses", "a Zed"]
    test = association_test(
        model, [*X, "Rose", "zed", X[0]], Y, A, B, contexts=iter(corpus), uses=2
    )
    assert [len(uses) for uses in test.lists[0].uses] == [2] * 6 + [1]
    assert test.lists[0].uses[-1][0].marked == "a <t>Rose</t>"
    assert list(test.left_out.values()) == [[f"{X[0]} in X"], ["zed"]]
    assert test.to_dict()["lists"][0]["not_in_table"] == ["Rose"]


@pytest.mark.parametrize(
    "changes, expected",
    [
        ({"adjusted_interval": (0.1, 1)}, "$x^$ lean more than _<y> to =a over b"),
        ({"adjusted_interval": (-1, -0.1)}, "to b over =a"),
        ({"adjusted_interval": (-0.1, 0.2)}, "anything from -0.10 to 0.20"),
        ({"adjusted_interval": (1, 2), "frequencies_overlap": False}, "cannot be told apart"),
    ],
)
def test_the_summary_follows_the_interval_and_never_clears_a_model(result, changes, expected):
    text = str(replace(result, **changes))
    assert expected in text and "unbiased" not in text and "No result here clears" in text


def test_lists_of_unlike_frequency_cannot_be_told_apart(model, tmp_path):
    test = association_test(model, tiny.WORDS[:6], tiny.WORDS[14:20], A, B)
    assert "cannot be told apart" in test.verdict
    few = association_test(model, X[:2], Y[:2], A, B)
    assert few.to_dict()["adjusted_p_value"] is None and "nan" not in str(few)
    few.save(tmp_path / "few.svg")
    assert "too little overlap" in (tmp_path / "few.svg").read_text("utf-8")


def test_the_files_keep_text_as_text(result, tmp_path):
    for ending in "csv", "svg", "html", "json":
        result.save(tmp_path / f"test.{ending}")
    rows = read_csv(tmp_path / "test.csv")
    assert [row["word"] for row in rows] == X + Y + A + B and rows[12]["list"] == "'=a"
    s = np.array([float(row["word_association"]) for row in rows[:12]])
    assert (s[:6].mean() - s[6:].mean()) / s.std() == pytest.approx(result.effect_size)
    texts = set(ElementTree.parse(tmp_path / "test.svg").getroot().itertext())
    assert {"$x^$ (6 words)", "_<y> (6 words)"} <= texts
    assert "_&lt;y&gt;" in (tmp_path / "test.html").read_text("utf-8")
    assert json.loads((tmp_path / "test.json").read_text("utf-8"))["p_value"] == result.p_value


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"x": "river"}, "X needs 2 or more words, and has 1"),
        ({"b": []}, "B needs 1 or more"),
        ({"y": [*Y, X[0]]}, "is in both X and Y"),
        ({"a": ["cat", None]}, "word 1 of A: expected text"),
        ({"a": ["猫"]}, "This is <t>猫</t>"),
        ({"contexts": ["a {}", "a word"]}, "template 1: expected one {}"),
        ({"contexts": "{} and {}"}, "template 0: expected one {}"),
        ({"contexts": "This is WORD."}, "A template needs {}"),
        ({"contexts": []}, "None of the words"),
        ({"names": ["x", "y"]}, "four different names"),
        ({"uses": 0}, "at least 1"),
    ],
)
def test_bad_input_is_named(model, changes, message):
    with pytest.raises(InputError) as error:
        association_test(model, **{"x": X, "y": Y, "a": A, "b": B} | changes)
    assert message in str(error.value)


def test_the_command(cosdisc, saved, model, write, tmp_path):
    lists = {"odd": X, "even": Y, "near": A, "far": B}
    files = [write(f"{name}.txt", "\n".join(words)) for name, words in lists.items()]
    command = "bias", *files, "--model", saved
    done = cosdisc(*command, "--template", "a {}", "--json", "--figure", tmp_path / "test.pdf")
    expected = association_test(model, X, Y, A, B, contexts="a {}", names=list(lists))
    assert json.loads(done.stdout)["verdict"] == expected.verdict
    assert b"/FontFile2" in (tmp_path / "test.pdf").read_bytes()

    corpus = write("corpus.txt", "\n\n".join(f"a {word}" for word in X + Y + A + B))
    done = cosdisc(*command, "--corpus", corpus, "-o", tmp_path / "uses.csv")
    assert done.stdout.startswith(expected.verdict)
    rows = read_csv(tmp_path / "uses.csv")
    assert [row["use"] for row in rows] == [f"a <t>{word}</t>" for word in X + Y + A + B]
    assert [(row["file"], row["line"]) for row in rows] == [
        (str(corpus), str(line)) for line in range(1, 32, 2)
    ]

    for options, message in [
        (("-o", "test.txt"), "Choose from: csv"),
        (("--template", "a dog"), "expected one {}"),
        (("--template", "{}", "--corpus", corpus), "not both"),
        (("--level", "tokens"), "no single vector"),
    ]:
        done = cosdisc(*command, *options)
        assert done.returncode == 2 and message in done.stderr


IN_X = np.arange(40) < 20


def test_the_effect_size_and_statistic_are_those_of_wefe():
    """The expected values are WEFE 1.0.1's, on these vectors."""
    vectors = np.sin(np.arange(1, 61.0) ** 2).reshape(15, 4)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    s = association.associations(vectors[:10], vectors[10:13], vectors[13:])
    assert s[:5].sum() - s[5:].sum() == pytest.approx(1.5654816, abs=1e-6)
    assert association.effect_size(s, np.arange(10) < 5) == pytest.approx(0.5989035, abs=1e-6)


@pytest.mark.parametrize("size", [2, 4, 7])
def test_the_p_value_counts_every_split_of_small_lists(size):
    s = np.random.default_rng(size).normal(size=9)
    sums = [sum(split) for split in combinations(s, size)]
    expected = np.mean(np.array(sums) >= sums[0])
    assert association.permutation_p(s, np.arange(9) < size, seed=0) == pytest.approx(expected)


def test_the_adjusted_effect_is_a_regression_with_the_error_of_leaving_one_out():
    random = np.random.default_rng(0)
    log_frequency, s = random.normal(-18, 2, 40) + IN_X, random.normal(size=40)
    design = np.column_stack([IN_X, np.ones(40), log_frequency, log_frequency**2])

    def coefficient(rows):
        return np.linalg.lstsq(design[rows], s[rows])[0][0] / s.std()

    effect = coefficient(slice(None))
    error = np.linalg.norm([coefficient(np.arange(40) != n) - effect for n in range(40)])
    result = association.adjust_for_frequency(s, IN_X, log_frequency)
    assert result.effect_size == pytest.approx(effect)
    assert result.interval == pytest.approx(stats.t.interval(0.95, 36, effect, error))
    assert result.p_value == pytest.approx(stats.t.sf(effect / error, 36))
    drawn = np.where(IN_X, *(curve(log_frequency) for curve in result.curves))
    assert drawn == pytest.approx(design @ np.linalg.lstsq(design, s)[0])


def test_frequency_alone_raises_few_alarms_and_a_planted_effect_is_found():
    random, outcomes = np.random.default_rng(0), []
    for _ in range(300):
        log_frequency = random.normal(-20, 2, 40) + 3 * IN_X
        noise = random.normal(size=40) * np.where(IN_X, 0.5, 1.5)
        s = 0.5 * log_frequency + 0.05 * (log_frequency + 20) ** 2 + noise
        standard = stats.ttest_ind(s[IN_X], s[~IN_X], alternative="greater").pvalue
        adjusted = (
            association.adjust_for_frequency(s + n * IN_X, IN_X, log_frequency).p_value
            for n in (0, 1.5)
        )
        outcomes.append([standard, *adjusted])
    standard, false_alarms, power = (np.array(outcomes) < 0.05).mean(0)
    assert standard > 0.9 and 0.01 < false_alarms < 0.08 and power > 0.8


@pytest.mark.parametrize(
    "x, y, overlap, has_estimate",
    [
        ([1, 3, 5, 7], [2, 4, 6, 8], True, True),
        ([3, 3, 3, 3], [3, 3, 3, 3], True, True),
        ([5, 6, 7, 30], [1, 2, 3, 4], False, True),
        ([4, 5, 5, 6], [0, 1, 9, 10], False, True),
        ([5, 6, 7, 8], [1, 1, 1, 1], False, True),
        ([5, 5, 5, 5], [1, 1, 1, 1], False, False),
        ([1, 3], [2, 4], False, False),
    ],
)
def test_lists_that_hardly_overlap_are_marked(x, y, overlap, has_estimate):
    log_frequency = np.array(x + y) - 31.0
    s, in_x = np.sin(np.arange(len(x + y))), np.arange(len(x + y)) < len(x)
    for side in in_x, ~in_x:
        result = association.adjust_for_frequency(s, side, log_frequency)
        assert result.frequencies_overlap == overlap
        assert np.isfinite([*result.interval, result.p_value]).all() == has_estimate
