"""The word-level benchmark: python -m evaluation.words.benchmark [PART]..."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from evaluation import public_data as data
from evaluation.cached import cached, compared, every_layer
from evaluation.reporting import PUBLISH, ROOT, chosen, difference, show, weighted_mean
from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.auditing.figures import same_rate_figure
from hf_cosdisc.auditing.measures import score_pairs
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.fits.card import points, step_table
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.pipeline import Comparison
from hf_cosdisc.formula.calibration import Calibration, best_threshold
from hf_cosdisc.formula.statistics import assign_folds, frequency_gap, held_out, spearman
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.training.search import Examples

SYSTEMS = ["plain", "paper's method", "standardised", "all-but-the-top", "default, no α", "default"]


def systems(model: CosDisc) -> list[Fit]:
    """The fits of SYSTEMS. Every baseline gets its own threshold, from the same training pairs."""
    sets = data.word_training_sets()
    examples = Examples.of([labelled_pairs(s, True) for s in sets], data.WORD_SET_WEIGHTS, seed=0)
    plain = CosDisc.plain(model).fit
    last = every_layer(model, plain, examples.uses)[:, -1:]
    # Mu and Viswanath (2018): centre, then drop one principal axis for each hundred dimensions.
    axes = torch.linalg.eigh(last[:, 0].T.cov())[1][:, -round(last.shape[-1] / 100) :]
    mean = last.mean(0)
    top_removed = Transform(mean, torch.ones_like(mean)).rescaled(axes, torch.zeros(axes.shape[1]))

    def tuned(transform: Transform) -> Fit:
        fit = replace(plain, transform=transform)
        scores = compared(model, fit, examples.uses).score
        return with_threshold(fit, best_threshold(scores, examples.labels, examples.weights))

    bare = model.fit.with_parameters(discount=None)
    return [
        tuned(Transform()),
        DiscountTrainer(model, sets[0], method="paper").train().fit,
        tuned(standardiser(last)),
        tuned(top_removed),
        with_threshold(bare, bare.parameters.calibration.undiscounted_threshold),
        model.fit,
    ]


def with_threshold(fit: Fit, threshold: float) -> Fit:
    return fit.with_parameters(calibration=Calibration(threshold, 1, threshold, threshold))


def cells(pairs: LabelledPairs, comparisons: list[Comparison]) -> list[str]:
    """A cell for each system, and the last one's gain over the first."""
    labels = pairs.scaled_labels
    if pairs.graded:
        correlations = [points(spearman(c.score, labels)) for c in comparisons]
        gain = difference(
            lambda s, w: spearman(s, labels, w),
            comparisons[-1].score,
            comparisons[0].score,
            pairs.groups,
        )
        return [*correlations, gain]
    # A decoder's baselines are judged on every pair, also where they would withhold a prediction.
    predicted = [c.calibrations.same(c.score) for c in comparisons]
    right = [same == labels for same in predicted]
    gaps = [frequency_gap(same, labels, comparisons[0].log_frequency) for same in predicted]
    accuracies = [f"{points(r.mean())} ({points(gap)})" for r, gap in zip(right, gaps, strict=True)]
    return [*accuracies, difference(weighted_mean, right[-1], right[0], pairs.groups)]


def table(names: tuple[str, ...]) -> None:
    rows = [["model", "data", *SYSTEMS, "default − plain"]]
    for name in names:
        model = CosDisc.from_pretrained(name)
        fits, sets = systems(model), [data.wic("dev"), data.mcl_dev()]
        if name in (data.BERT, data.XLMR):
            sets += [data.scws(), data.raw_c()]
        for pairs in (labelled_pairs(dataset, targets=True) for dataset in sets):
            comparisons = [compared(model, fit, pairs.uses) for fit in fits]
            rows.append([data.short(name), pairs.name, *cells(pairs, comparisons)])
    show("words", rows, keyed_by=2)


def steps() -> None:
    """What each step gives BERT, and the whole recipe refitted on lemma-grouped folds."""
    model = cached(CosDisc.from_pretrained(data.BERT))
    show("steps", step_table(model.fit.record))
    sets, dev = data.word_training_sets(), labelled_pairs(data.wic("dev"), targets=True)
    rows = [["trained on", "out of fold, by lemma", "out of fold, by pair", "WiC dev"]]
    for name, training in ("WiC and MCL-WiC, as shipped", sets), ("WiC alone", sets[:1]):
        weights = data.WORD_SET_WEIGHTS[: len(training)]
        fit = DiscountTrainer(model, training, set_weights=weights).train().fit
        comparison = compared(model, fit, dev.uses)
        on_dev = gap_cell(predictions(comparison), dev.scaled_labels, comparison.log_frequency)
        rows.append([name, *out_of_fold(model, training, weights), on_dev])
    show("out-of-fold", rows)


def out_of_fold(model: CosDisc, sets: list, weights: tuple[int, ...]) -> list[str]:
    """The first set's pairs, each judged by a fit that has not seen its lemma."""
    checked = [labelled_pairs(dataset, targets=True) for dataset in sets]
    folds = assign_folds([group for pairs in checked for group in pairs.groups], 5, seed=1)
    wic, starts = checked[0], np.cumsum(list(map(len, checked)))[:-1]
    same = np.zeros((2, len(wic)), dtype=bool)
    for train, test in held_out(folds):
        masks = np.split(train, starts)
        parts = [
            dataset.select(np.flatnonzero(mask)) for dataset, mask in zip(sets, masks, strict=True)
        ]
        fit = DiscountTrainer(model, parts, set_weights=weights).train().fit
        comparison, rows = compared(model, fit, wic.uses), test[: len(wic)]
        same[:, rows] = predictions(comparison)[:, rows]
    by_lemma = Examples.of([wic], [1], 0).weights
    return [
        gap_cell(same, wic.scaled_labels, comparison.log_frequency, w) for w in (by_lemma, None)
    ]


def predictions(comparison: Comparison) -> np.ndarray:
    """Whether each pair is "same": a row without α, and a row with it."""
    return np.stack(
        [comparison.cosine > comparison.calibrations.undiscounted_threshold, comparison.same]
    )


def gap_cell(same, labels, log_frequency, weights=None) -> str:
    without, gap = (points(frequency_gap(row, labels, log_frequency, weights)) for row in same)
    return f"{points(weighted_mean(same[1] == labels, weights))} ({without} → {gap})"


def figure() -> None:
    """The figure in docs/results/words.md."""
    model = cached(CosDisc.from_pretrained(data.BERT))
    drawn = same_rate_figure(score_pairs(model, labelled_pairs(data.wic("dev"), targets=True)))
    drawn.axes[0].set_title("bert-base-uncased on WiC dev, in ten bins of equal size")
    drawn.savefig(ROOT / "docs/results/shares.png" if PUBLISH else "shares.png", dpi=110)


if __name__ == "__main__":
    tables = {data.short(name): partial(table, (name,)) for name in data.WORD_MODELS}
    chosen({**tables, "steps": steps, "figure": figure})
