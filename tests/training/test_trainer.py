import json

import datasets
import numpy as np
import pytest

from hf_cosdisc import CosDisc, DiscountTrainer, FrequencyTable, audit
from hf_cosdisc.encoder.network import Network
from hf_cosdisc.formula.statistics import pearson, spearman
from hf_cosdisc.training.search import BayesianSearch
from tests.support import tiny

PAIRS, HELD_OUT = tiny.word_pairs(600), tiny.word_pairs(200, seed=1)
QUICK = {"runs": 2, "steps": 2}


@pytest.fixture
def train(base, table):
    def train(pairs, *more, **options):
        return DiscountTrainer(
            base, pairs, *more, **{"frequencies": table, **QUICK, **options}
        ).train()

    return train


def steps(model):
    return {step.name: step for step in model.fit.record.steps}


def relabelled(rows, label):
    return [row | {"label": label(row["label"])} for row in rows]


def test_the_search_finds_a_known_peak_and_repeats_itself():
    def search(seed):
        return BayesianSearch(seed, steps=8).maximise(
            lambda p: -((p[0] - 3) ** 2) - (p[1] + 1) ** 2, [(0, 10), (-2, 2)]
        )

    assert search(0) == pytest.approx((3, -1), abs=0.2)
    assert search(0) == search(0) != search(1)


def test_a_calibrated_fit_predicts_new_pairs_and_reports_them(train):
    model = train(PAIRS, HELD_OUT)
    result, labels = model.compare(*tiny.sides(HELD_OUT)), np.array([r["label"] for r in HELD_OUT])
    reported = {result.system: result.measures for result in model.fit.record.results}
    assert reported["discounted"]["accuracy"] == pytest.approx((result.same == labels).mean())
    assert reported["discounted"]["accuracy"] > 0.75
    assert result.probability.mean() == pytest.approx(0.5, abs=0.08)
    assert ((result.probability > 0.5) == result.same).all()
    assert list(steps(model)) == [
        "plain cosine",
        "standardise",
        "choose layers",
        "rescale directions",
        "discount",
    ]


def test_the_evaluation_set_has_no_say(train):
    assert train(PAIRS, relabelled(HELD_OUT, lambda x: 1 - x)).signature == train(PAIRS).signature


def test_every_spelling_of_the_labels_gives_one_fit(train):
    spellings = [("F", "T"), ("False", "true"), (0, 1), ("no", "yes"), (False, True), (-1, 1)]
    assert len({train(relabelled(PAIRS[:60], s.__getitem__)).signature for s in spellings}) == 1


def test_ratings_and_several_sets(train):
    ratings = datasets.Dataset.from_list(relabelled(HELD_OUT, lambda x: 1 + 3.5 * x))
    model = train([PAIRS[:100], ratings], set_weights=[2, 1])
    assert [data.rows for data in model.fit.record.data] == [100, 200]
    assert steps(model)["plain cosine"].measures["spearman"] > 0.3


def test_simpler_fits_say_so(train):
    few = train(PAIRS[:12])
    assert "50 pairs" in steps(few)["all but the threshold"].detail
    assert np.isfinite(few.compare(*tiny.sides(HELD_OUT)).probability).all()
    flat = train(PAIRS[:80], frequencies=dict.fromkeys(tiny.WORDS, 1))
    assert "no spread" in steps(flat)["discount"].detail
    assert flat.fit.parameters.discount is None


@pytest.mark.parametrize("objective", ["accuracy", "f1", "recall-weighted"])
def test_the_papers_method(train, objective):
    model = train(PAIRS, method="paper", objective=objective, stop_words=["time", "year"])
    labels = np.array([row["label"] for row in PAIRS])
    result, plain, discounted = model.compare(*tiny.sides(PAIRS)), *model.fit.record.steps
    assert discounted.measures["accuracy"] == pytest.approx((result.same == labels).mean())
    best = max(((result.cosine > cut) == labels).mean() for cut in result.cosine)
    if objective == "accuracy":
        assert (
            discounted.measures["accuracy"]
            >= best - 0.002
            == pytest.approx(plain.measures["accuracy"] - 0.002)
        )
    else:
        assert discounted.measures["accuracy"] > best - 0.1
    assert model.fit.parameters.layers == (4,) and not model.fit.transform.tensors
    assert model.fit.parameters.discount.stop != model.fit.parameters.discount.other


def test_a_seed_repeats_and_a_refit_embeds_nothing(train, base, monkeypatch):
    first, loaded = train(PAIRS, method="paper"), CosDisc.plain(base).backbone
    assert not loaded.network.is_causal
    monkeypatch.setattr(Network, "__call__", None)
    monkeypatch.setattr("hf_cosdisc.training.trainer.backbone_of", lambda *_: loaded)
    assert train(PAIRS, method="paper").signature == first.signature
    assert train(PAIRS, method="paper", seed=1).signature != first.signature
    assert train(PAIRS).method == "calibrated"


@pytest.mark.parametrize("level, measure", [("sentence", spearman), ("tokens", pearson)])
def test_text_fits_learn_to_ignore_frequent_words(train, base, level, measure):
    model, rows = train(tiny.text_pairs(300), level=level), tiny.text_pairs(200, seed=1)
    labels, plain = np.array([row["label"] for row in rows]), CosDisc.plain(base, level=level)
    before, after = (
        measure(scorer.compare(*tiny.sides(rows)).score, labels) for scorer in (plain, model)
    )
    assert steps(model)["weight by frequency"].kept
    assert after > before + 0.05


def test_the_papers_method_for_sentences(train):
    rows = tiny.text_pairs(100)
    model = train(rows, level="sentence", method="paper")
    expected = spearman(
        model.compare(*tiny.sides(rows)).score, np.array([row["label"] for row in rows])
    )
    assert steps(model)["discount"].measures["spearman"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "pairs, options, message",
    [
        ([], {}, "no pairs"),
        (PAIRS[:4], {}, "at least 10 pairs"),
        (relabelled(PAIRS, lambda _: -1), {}, "no labels"),
        (relabelled(PAIRS, lambda _: None), {}, "no labels"),
        (relabelled(PAIRS, lambda _: 1), {}, "one class"),
        ([*PAIRS, PAIRS[0] | {"label": None}], {}, "row 600: the label is missing"),
        (PAIRS, {"level": "sentence"}, 'level="word"'),
        (PAIRS, {"level": "tokens", "method": "paper"}, "calibrated, unlabelled"),
        (PAIRS, {"objective": "f1"}, '"paper" only'),
        (PAIRS, {"corpus": ["a"]}, "either"),
        (PAIRS, {"set_weights": [1, 2]}, "one positive weight"),
        (PAIRS, {"language": "fr"}, "no frequency table given is for it"),
        (relabelled(PAIRS, lambda x: 4 * x), {"method": "paper"}, "yes/no labels"),
    ],
    ids=range(13),
)
def test_what_cannot_be_fitted_is_refused(train, pairs, options, message):
    with pytest.raises(ValueError, match=message):
        train(pairs, **options)


def test_two_processes_fit_and_score_as_one_does(base, torchrun, write, cosdisc, tmp_path):
    pairs = write("pairs.jsonl", "\n".join(map(json.dumps, PAIRS[:301])))
    lone = write("lone.jsonl", json.dumps(PAIRS[0]))  # One batch, so one process has nothing.

    def commands(name):
        yield ["fit", "-m", base, "--train", pairs, "--no-cache", "-o", tmp_path / name]
        for file in pairs, lone:
            yield [
                "score",
                file,
                "-m",
                tmp_path / "one",
                "-o",
                tmp_path / f"{name}-{file.stem}.json",
            ]

    for command in commands("one"):
        assert cosdisc(*command).returncode == 0
    script = write("run.py", "from hf_cosdisc.cli.main import main\nimport torch\n")
    with script.open("a") as file:
        file.writelines(f"main({list(map(str, command))})\n" for command in commands("two"))
        file.write("assert torch.distributed.get_world_size() == 2\n")
    done = torchrun(script)
    assert done.stdout.count("Saved in") == 1
    one, two = (
        CosDisc.from_pretrained(tmp_path / n).compare(*tiny.sides(HELD_OUT)) for n in ("one", "two")
    )
    np.testing.assert_allclose(one.score, two.score, atol=1e-4)
    for stem in "pairs", "lone":
        one, two = (json.loads((tmp_path / f"{n}-{stem}.json").read_text()) for n in ("one", "two"))
        assert [row["sentence1"] for row in one] == [row["sentence1"] for row in two]
        assert [row["score"] for row in one] == pytest.approx(
            [row["score"] for row in two], abs=1e-5
        )


def test_a_folder_gives_its_validation_split_to_report_on(train, write, tmp_path):
    write("train.jsonl", "\n".join(map(json.dumps, PAIRS[:30])))
    write("dev.jsonl", "\n".join(map(json.dumps, HELD_OUT[:20])))
    record = train(tmp_path, tmp_path).fit.record
    assert (record.data[0].rows, record.results[0].rows) == (30, 20)


def test_a_file_is_read_for_the_level_and_language_of_the_fit(train, write):
    rows = [row | {"target": "news"} for row in tiny.text_pairs(20)]
    path = write("texts.jsonl", "\n".join(map(json.dumps, rows)))
    assert train(path, level="sentence").fit.record.data[0].rows == 20
    french = FrequencyTable.from_counts({"chevaux": 5, "les": 9}, "fr")
    lines = [f"cheval,Les chevaux {n}.,Un cheval.,{n % 2}\n" for n in range(12)]
    path = write("fr.csv", "word,sentence1,sentence2,label\n" + "".join(lines))
    assert train(path, frequencies=french).frequencies.language == "fr"
    with pytest.raises(ValueError, match=r"fr\.csv, line 14: the label is missing"):
        train(write("fr.csv", path.read_text() + "a,a,a,\n"), frequencies=french)


def test_a_table_that_no_row_would_read_is_refused(train, saved, cosdisc, write):
    rows = [row | {"language": "fr"} for row in PAIRS[:20]]
    with pytest.raises(ValueError, match="is for 'en', and the rows are in 'fr'"):
        train(rows, frequencies={"banque": 5})
    pairs, counts = write("fr.jsonl", json.dumps(rows[0])), write("counts.txt", "banque 5")
    assert "go unused" in cosdisc("score", pairs, "-m", saved, "--frequencies", counts).stderr


@pytest.mark.parametrize("method", ["calibrated", "paper"])
def test_labels_that_run_against_the_scores_are_refused(train, base, method):
    with pytest.raises(ValueError, match="training set 2 run against the scores"):
        train([PAIRS[:100], relabelled(HELD_OUT, lambda x: 1 - x)], method=method)
    with pytest.raises(ValueError, match="run against the scores"):
        train(relabelled(HELD_OUT, lambda x: 2 - x))
    with pytest.raises(ValueError, match="run against the scores"):
        audit(base, relabelled(HELD_OUT, lambda x: 2 - x))


def test_tuning_has_the_default_model_that_loading_has(monkeypatch):
    def stop(model, _):
        raise LookupError(model)

    monkeypatch.setattr("hf_cosdisc.training.trainer.backbone_of", stop)
    with pytest.raises(LookupError, match="FacebookAI/roberta-base"):
        DiscountTrainer(train_dataset=tiny.word_pairs(400), method="tuned").train()
