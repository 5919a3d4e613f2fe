import json
import re
import subprocess
import sys

import numpy as np
import pandas
import pytest
import torch
from scipy import stats
from sentence_transformers import SentenceTransformer
from sklearn import metrics

from hf_cosdisc import CosDisc, attach, audit
from hf_cosdisc.auditing.audit import summary
from hf_cosdisc.fits.card import title
from hf_cosdisc.fits.unlabelled import WordStates
from tests.support import tiny

PAIRS = tiny.word_pairs(120)
LABELS = np.array([row["label"] for row in PAIRS])


@pytest.fixture(scope="module")
def report(model):
    return audit(model, [row | {"sentence1": row["sentence1"] + " <script>"} for row in PAIRS])


def test_the_numbers_are_those_of_compare(model, base, report):
    first, second = tiny.sides(PAIRS)
    sides, findings = ([text + " <script>" for text in first], second), report.to_dict()
    ours, plain = model.compare(*sides), CosDisc.plain(base).compare(*sides).score
    predictions = {
        "plain": plain > 0.9,
        "undiscounted": ours.cosine > 0.85,
        "discounted": ours.same,
    }
    for (name, same), scores in zip(
        predictions.items(), (plain, ours.cosine, ours.score), strict=True
    ):
        system = findings["systems"][name]
        line = stats.linregress(ours.log_frequency[LABELS == 1], scores[LABELS == 1])
        assert system["f1"] == pytest.approx(metrics.f1_score(LABELS, same))
        assert system["auc"] == pytest.approx(metrics.roc_auc_score(LABELS, scores), abs=1e-3)
        assert (system["slope_same"], system["r_same"]) == pytest.approx(
            (line.slope, line.rvalue), abs=1e-4
        )
        low, high = system["against_plain"]["accuracy"]["interval"]
        assert low <= system["accuracy"] - findings["systems"]["plain"]["accuracy"] <= high
    changed = np.flatnonzero(predictions["plain"] != ours.same).tolist()
    assert changed and [row["row"] for row in findings["changed"]] == changed
    assert findings["coverage"] == 1


def test_the_page_is_self_contained_and_keeps_text_as_text(report, tmp_path):
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search("<body>\n<h1>Plain cosine", page)
    assert re.findall(r"<h2>(\d)\.", page) == list("12345")
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert page.startswith("<!doctype html>")
    target = re.search("<t>(.*?)</t>", report.to_dict()["changed"][0]["sentence1"])[1]
    assert f"<mark>{target}</mark>" in page
    assert "<script" not in page and "&lt;script&gt;" in page
    report.save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text("utf-8")) == report.to_dict()
    with pytest.raises(ValueError, match=r"\.html or \.json"):
        report.save(tmp_path / "report.pdf")


def test_printing_an_audit_loads_no_matplotlib(saved, write):
    pairs = write("pairs.jsonl", "\n".join(map(json.dumps, PAIRS[:20])))
    script = (
        "import sys, hf_cosdisc; print(hf_cosdisc.audit(*sys.argv[1:]));"
        "assert 'matplotlib' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script, saved, pairs], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert b"Agreement with people" in done.stdout


def test_a_plain_model_and_the_seed(base):
    first, again, other = (
        audit(base, PAIRS, method="plain", seed=seed).to_dict() for seed in (0, 0, 1)
    )
    assert list(first["systems"]) == ["plain"] and "no fit was applied" in first["verdict"]
    assert first["systems"]["plain"]["accuracy"] > 0.6
    assert first == again and first["systems"] != other["systems"]


@pytest.mark.parametrize("kind", ["sentence", "tokens"])
def test_ratings_get_spearman(models, kind, tmp_path):
    rows = tiny.text_pairs(40)
    report = audit(models[kind], rows)
    expected = stats.spearmanr(
        models[kind].compare(*tiny.sides(rows)).score, [r["label"] for r in rows]
    )
    assert report.to_dict()["systems"]["discounted"]["spearman"] == pytest.approx(
        expected[0], abs=1e-3
    )
    report.save(tmp_path / "report.html")


def test_a_corpus_alone(base, tmp_path):
    report = audit(base, corpus=tiny.sentences(100))
    assert report.to_dict()["corpus"]["words"] == len(tiny.WORDS)
    report.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == 3
    with pytest.raises(ValueError, match="too small"):
        audit(base, corpus=["a dog"])


def test_word_statistics_by_hand():
    vectors = torch.tensor([[3.0, 4], [4, 3], [1, 0], [0, 1], [1, 0]])
    word_states = WordStates(None, np.array([2, 3]), vectors)
    assert word_states.self_similarity(vectors) == pytest.approx([0.96, 1 / 3])
    assert word_states.norm_of_mean(vectors) == pytest.approx([24**0.5, 3**-0.5])
    assert word_states.mean_of_norms(vectors) == pytest.approx([5, 1])


@pytest.mark.parametrize("label, message", [(1, "one class"), (-1, "no labels")])
def test_useless_labels_are_refused(model, label, message):
    with pytest.raises(ValueError, match=message):
        audit(model, [row | {"label": label} for row in PAIRS])


def test_thin_evidence_is_in_the_summary_and_intervals_hold_their_values(base, model, report):
    few = audit(model, PAIRS[:15]).to_dict()
    assert "only 15 pairs" in few["verdict"] and "says little" not in report.verdict
    for system in few["systems"].values():
        assert all(low <= system[key] <= high for key, (low, high) in system["intervals"].items())
    assert "covers only" in audit(base, PAIRS, frequencies={"bank": 9, "dog": 3}).verdict


def test_an_attached_model_is_audited_with_its_fit_and_coverage_counts_words(base, models):
    rows = [row | {"sentence1": row["sentence1"] + " qqq"} for row in tiny.text_pairs(20)]
    findings = audit(attach(SentenceTransformer(base), models["sentence"]), rows).to_dict()
    assert findings["signature"] == models["sentence"].signature
    assert findings["coverage"] == pytest.approx(20 / 21)


@pytest.mark.parametrize(
    "measure, interval, is_harm",
    [
        ("frequency_gap", [0.01, 0.09], True),
        ("frequency_gap", [-0.09, -0.01], False),
        ("frequency_gap", [-0.01, 0.09], False),
        ("auc", [-0.09, -0.01], True),
        ("auc", [0.01, 0.09], False),
    ],
)
def test_a_clear_harm_is_in_the_headline(report, measure, interval, is_harm):
    findings = report.to_dict()
    for difference in findings["systems"]["discounted"]["against_plain"].values():
        difference["interval"] = [-0.1, 0.1]
    findings["systems"]["discounted"]["against_plain"][measure]["interval"] = interval
    assert (f"clearly worsens {title(measure)}" in summary(findings)) == is_harm


def test_what_was_left_out_is_counted_in_an_audit_and_in_a_fit(base, saved, cosdisc, tmp_path):
    def superglue(row):
        texts = [
            row[name].replace("<t>", "").replace("</t>", "") for name in row if name != "label"
        ]
        word = re.search("<t>(.*)</t>", row["sentence1"])[1]
        cells = {"word": word, "sentence1": texts[0], "sentence2": texts[1], "label": row["label"]}
        for side in "12":
            start = row[f"sentence{side}"].index("<t>")
            cells |= {f"start{side}": start, f"end{side}": start + len(word)}
        return cells | {"idx": 0, "version": 1.1}

    rows = list(map(superglue, PAIRS))
    rows[3]["sentence1"] = "x" * len(rows[3]["sentence1"])
    pairs, page, fit = tmp_path / "wic.jsonl", tmp_path / "report.html", tmp_path / "fit"
    pairs.write_text("\n".join(map(json.dumps, rows)))
    printed = cosdisc("audit", pairs, "-m", saved, "-o", page, "-o", tmp_path / "a.json").stdout
    ((reason, lost),) = json.loads((tmp_path / "a.json").read_text())["left_out"].items()
    assert lost["count"] == 1 and "line 4" in lost["items"][0]
    assert "Left out 1 (" in printed and "Left out 1 (" in page.read_text()
    for start in ["--from", saved], ["-m", base]:
        done = cosdisc("fit", *start, "--train", pairs, "--include-weights", "-o", fit)
        folder = fit / "cosdisc" / "word-calibrated"
        config, card = ((folder / name).read_text() for name in ("config.json", "README.md"))
        assert json.loads(config)["record"]["left_out"] == [
            {"data": "wic.jsonl", "reason": reason, "count": 1}
        ]
        assert all("Left out 1 of wic.jsonl" in text for text in (done.stdout, card))
        assert str(tmp_path.parent) not in config + card


def test_the_command_writes_the_figures_and_their_points(cosdisc, saved, model, write, tmp_path):
    pairs = write("pairs.jsonl", "\n".join(map(json.dumps, PAIRS)))
    folder = tmp_path / "figures"
    assert cosdisc("audit", pairs, "--model", saved, "--figures", folder).returncode == 0
    figures = sorted(folder.glob("[0-9]-*.pdf"))
    assert [path.name[0] for path in figures] == list("12345")
    assert all(b"/FontFile2" in path.read_bytes() for path in figures)
    rows, words = (pandas.read_csv(folder / name) for name in ("pairs.csv", "words.csv"))
    expected = model.compare(*tiny.sides(PAIRS))
    assert rows.discounted.to_numpy() == pytest.approx(expected.score, abs=1e-5)
    assert rows.discounted_same.tolist() == expected.same.tolist()
    assert rows.place[2].endswith("pairs.jsonl, line 3")
    frequencies = [model.frequencies.look_up(word)[0] for word in words.word]
    assert words.log2_frequency.tolist() == pytest.approx(frequencies)
