"""Reproduce the paper on WiC, and fit its method anew.

python -m evaluation.words.paper [PART]...
"""

from dataclasses import dataclass

import numpy as np

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.reporting import chosen, show
from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.fits.card import parameter_rows, points, result_table
from hf_cosdisc.formula.calibration import best_threshold
from hf_cosdisc.formula.statistics import classification, trend

# From the paper, except the discounted accuracy, which is in its authors' notebook only.
PUBLISHED = {
    "dev accuracy, plain": 0.667,
    "dev precision, plain": 0.64,
    "dev recall, plain": 0.747,
    "dev accuracy, discounted": 0.656,
    "dev precision, discounted": 0.61,
    "dev recall, discounted": 0.837,
    "dev f1, discounted": 0.71,
    "train r, same meaning, plain": -0.300,
    "train r, same meaning, discounted": -0.137,
    "train r, different meaning, plain": -0.213,
    "train r, different meaning, discounted": -0.084,
    "drop in slope, same meaning": 0.52,
    "drop in slope, different meaning": 0.57,
}


@dataclass(frozen=True)
class Split:
    labels: np.ndarray
    log_frequency: np.ndarray
    scores: dict[str, np.ndarray]


def scored(model: CosDisc, split: str) -> Split:
    pairs = data.wic(split)
    comparison = model.compare(data.uses(pairs, 1), data.uses(pairs, 2))
    scores = {"plain": comparison.cosine, "discounted": comparison.score}
    return Split(np.array(pairs["label"], dtype=float), comparison.log_frequency, scores)


def measured(train: Split, dev: Split, threshold: float) -> dict[str, float]:
    measures = {}
    for system, scores in dev.scores.items():
        for name, value in classification(scores > threshold, dev.labels).items():
            measures[f"dev {name}, {system}"] = value
    for meaning, rows in ("same", train.labels == 1), ("different", train.labels == 0):
        trends = {s: trend(train.log_frequency[rows], v[rows]) for s, v in train.scores.items()}
        measures |= {
            f"train r, {meaning} meaning, {system}": r for system, (_, r) in trends.items()
        }
        measures[f"drop in slope, {meaning} meaning"] = (
            1 - trends["discounted"][0] / trends["plain"][0]
        )
    return measures


def published() -> None:
    model = cached(CosDisc.from_pretrained(data.BERT, method="paper"))
    train, dev, theta = scored(model, "train"), scored(model, "dev"), model.threshold
    measures = measured(train, dev, theta)
    rows = [[name, f"{value:.3f}", f"{measures[name]:.3f}"] for name, value in PUBLISHED.items()]
    show("paper", [["θ = 0.545, token type 1", "paper", "here"], *rows])

    alpha = np.sqrt(train.scores["plain"] / train.scores["discounted"]).mean()
    plain_theta = best_threshold(train.scores["plain"], train.labels, smoothing=0)
    predictions = {
        "plain, the paper's θ": dev.scores["plain"] > theta,
        f"plain, its own θ from train ({plain_theta:.3f})": dev.scores["plain"] > plain_theta,
        "the paper's α": dev.scores["discounted"] > theta,
        f"a constant α of the same mean ({alpha:.3f})": dev.scores["plain"] / alpha**2 > theta,
    }
    rows = [
        [n, *map(points, classification(v, dev.labels).values())] for n, v in predictions.items()
    ]
    show("constant", [["WiC dev", "accuracy", "precision", "recall", "F1"], *rows])


def fitted() -> None:
    fit = DiscountTrainer(data.BERT, data.wic("train"), data.wic("dev"), method="paper").train().fit
    plain, discounted = (points(step.measures["accuracy"]) for step in fit.record.steps)
    parameters = dict(parameter_rows(fit))
    note = (
        f"Train accuracy is {discounted}, against {plain} for plain cosine. "
        f"θ = {parameters['threshold']}; {parameters['discount']}."
    )
    show("paper-fit", result_table(fit.record.results), note)


if __name__ == "__main__":
    chosen({"published": published, "fitted": fitted})
