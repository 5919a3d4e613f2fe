"""`cosdisc paper`, with a tiny model in BERT's place and WiC on the local Hub."""

import json
from dataclasses import replace

import numpy as np
import pandas
import pytest
from scipy import stats
from sklearn import metrics

from hf_cosdisc import CosDisc
from hf_cosdisc.formula.discount import Line, PaperDiscount
from tests.support import tiny
from tests.support.wic import add_wic


def scored(model, count, seed):
    pairs = tiny.word_pairs(count, seed)
    return model.compare(*tiny.sides(pairs)), np.array([row["label"] for row in pairs])


def test_one_command_gives_the_table_and_five_figures(hub, models, cosdisc, monkeypatch, tmp_path):
    add_wic(hub, train=120, validation=40)
    mild = PaperDiscount(stop=Line(0.0005, 1), other=Line(0.0004, 10))
    fit = models["word-paper"].fit.with_parameters(discount=mild)
    paper = CosDisc(models["word-paper"].backbone, fit)
    (train, train_labels), (dev, labels) = scored(paper, 120, 0), scored(paper, 40, 1)
    theta = float(np.median(train.score))  # Unlike plain cosine's own threshold, which is 0.9.
    calibration = replace(paper.fit.parameters.calibration, threshold=theta)
    fit = paper.fit.with_parameters(calibration=calibration)
    CosDisc(paper.backbone, fit).save_pretrained(tmp_path / "fit")
    monkeypatch.setattr("hf_cosdisc.auditing.paper.MODEL", str(tmp_path / "fit"))

    output = tmp_path / "paper"
    findings = json.loads(cosdisc("paper", "--output", output, "--json").stdout)
    assert sorted(file.name[0] for file in output.glob("*.pdf")) == list("12345")
    assert "The published figures" in (output / "report.html").read_text("utf-8")

    here = pandas.read_csv(output / "table.csv", index_col="measure")["here"]
    same = train_labels == 1
    lines = {}
    for name, attribute in ("plain", "cosine"), ("discounted", "score"):
        predictions = getattr(dev, attribute) > theta
        assert 0 < predictions.mean() < 1
        assert here[f"dev recall, {name}"] == pytest.approx(
            metrics.recall_score(labels, predictions)
        )
        assert here[f"dev accuracy, {name}"] == pytest.approx((predictions == labels).mean())
        lines[name] = stats.linregress(train.log_frequency[same], getattr(train, attribute)[same])
        assert here[f"train r, same meaning, {name}"] == pytest.approx(lines[name].rvalue, abs=1e-4)
    drop = 1 - lines["discounted"].slope / lines["plain"].slope
    assert here["drop in slope, same meaning"] == pytest.approx(drop, rel=1e-2)
    constant = dev.cosine / np.sqrt(train.cosine / train.score).mean() ** 2 > theta
    recall = findings["dev"]["constant α"]["measures"]["recall"]
    assert recall == pytest.approx(metrics.recall_score(labels, constant))


def test_one_file_does_not_stand_for_both_splits(saved, cosdisc, monkeypatch, tmp_path):
    monkeypatch.setattr("hf_cosdisc.auditing.paper.MODEL", str(saved))
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, tiny.word_pairs(120))), "utf-8")
    done = cosdisc("paper", "--wic", tmp_path / "train.jsonl", "--output", tmp_path / "paper")
    assert done.returncode == 2 and "holds one split" in done.stderr
