"""Fitting α, the threshold and the probability to labels, for each language."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit

from hf_cosdisc.fits.fit import Fit, Step
from hf_cosdisc.formula.calibration import Calibration, best_threshold, sharpness
from hf_cosdisc.formula.discount import DiscountCurve, ExponentialDiscount, Head
from hf_cosdisc.formula.statistics import (
    GAP_BINS,
    Array,
    bin_means,
    classification,
    frequency_bins,
    frequency_gap,
    trend,
)
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.inputs.batch import for_alpha
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.training.examples import Examples
from hf_cosdisc.training.search import ForwardSelection

ACCURACY_TO_SPARE = 0.005
_STEEPEST = 0.05


def with_discount(
    cosines: Array, discount: DiscountCurve, log_frequency: Array, is_stop: Array | None = None
) -> Array:
    """The scores that the Head gives pairs of these cosines. The others are (2, pairs)."""
    stop = None if is_stop is None else torch.from_numpy(is_stop)
    lengths = Head(Transform(), discount).norms(torch.from_numpy(log_frequency), stop)
    scores: Array = cosines * lengths.prod(0).numpy()
    return scores


@dataclass(frozen=True, eq=False)
class DiscountFitter:
    """`log_frequency` is (2, pairs), a row for each side."""

    examples: Examples
    log_frequency: Array

    @cached_property
    def even(self) -> Array:
        """Weights that are equal within each set."""
        sets = self.examples.sets
        even: Array = bin_means(self.examples.weights, sets)[sets]
        return even

    @cached_property
    def balanced(self) -> Array:
        """Weights under which "same" is equally common at every frequency of a set."""
        examples, weights = self.examples, self.examples.weights.copy()
        for number in np.unique(examples.sets):
            rows = np.flatnonzero(examples.sets == number)
            share = float(np.average(examples.labels[rows], weights=weights[rows]))
            bins = frequency_bins(self.log_frequency.mean(0)[rows], GAP_BINS, weights[rows])
            for own in (rows[bins == b] for b in np.unique(bins)):
                weights[own] = _rebalanced(weights[own], examples.labels[own], share)
        return weights

    def threshold(self, scores: Array, among: Array | slice = slice(None)) -> float:
        """A threshold near the best accuracy, that says "same" about as often as people do."""
        shares, weights = self.examples.labels[among], self.examples.weights[among]
        return best_threshold(scores[among], shares, weights, spare=ACCURACY_TO_SPARE)

    def plain_threshold(self, scores: Array) -> float:
        """A baseline gets the threshold that suits its accuracy best."""
        return best_threshold(scores, self.examples.labels, self.examples.weights)

    def discounted(self, cosines: Array, discount: ExponentialDiscount) -> Array:
        return with_discount(cosines, discount, self.log_frequency)

    def discount(self, cosines: Array, among: Array | None = None) -> ExponentialDiscount:
        """The discount under which the excess of "same" verdicts has no trend with frequency.

        How often people say "same" at each frequency is partly an accident of how a set was
        built, so the pairs count half as they come and half balanced.
        """
        examples, frequency = self.examples, self.log_frequency.mean(0)
        rows = np.ones(len(examples), dtype=bool) if among is None else among
        weights = self.even + self.balanced
        pivot = float(np.average(frequency[rows], weights=weights[rows]))
        low, high = np.quantile(self.log_frequency[:, rows], [0.005, 0.995]).tolist()

        def tilt(m: float) -> float:
            scores = self.discounted(cosines, ExponentialDiscount(m, pivot, low, high))
            margins = (scores - self.threshold(scores, rows)) / (0.1 * scores.std() + 1e-12)
            excess = expit(margins) - examples.labels
            return examples.by_set(lambda s: trend(frequency[s], excess[s], weights[s])[0], rows)

        m = _root(tilt, _STEEPEST) if tilt(0) < 0 else 0.0
        return ExponentialDiscount(m, pivot, low, high)

    def describe(self, scores_by_fold: Sequence[Array]) -> dict[str, float]:
        """Accuracy and gaps of out-of-fold verdicts, with each fold's threshold from the others."""
        examples, frequency = self.examples, self.log_frequency.mean(0)
        same, shares = np.zeros(len(examples), dtype=bool), examples.labels
        for (train, test), scores in zip(examples.splits(), scores_by_fold, strict=True):
            same[test] = scores[test] > self.threshold(scores, train)

        def gap(weights: Array) -> float:
            return examples.by_set(
                lambda s: frequency_gap(same[s], shares[s], frequency[s], weights[s])
            )

        return {
            "accuracy": classification(same, shares, examples.weights)["accuracy"],
            "frequency_gap": gap(self.even),
            "balanced_gap": gap(self.balanced),
        }


def _rebalanced(weights: Array, shares: Array, share: float) -> Array:
    """Weights of the same sum under which the labels' mean moves to `share`."""
    now = np.average(shares, weights=weights)
    if not 0 < now < 1:
        return weights
    moved: Array = weights * (shares * share / now + (1 - shares) * (1 - share) / (1 - now))
    return moved


def _root(rising: Callable[[float], float], high: float) -> float:
    low = 0.0
    for _ in range(11):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return low


# A language's own estimate and that of all count equally at so many words, or so many pairs.
_WORDS_FOR_SLOPE, _PAIRS_FOR_THRESHOLD, _PAIRS_FOR_SHARPNESS = 300, 5, 50


@dataclass(frozen=True, eq=False)
class Multilingual:
    """Labelled pairs in several languages, with `fit`'s undiscounted cosines and plain ones."""

    fit: Fit
    examples: Examples
    frequencies: Frequencies
    cosines: Array
    plain: Array

    def calibrated(self, may_discount: bool = True) -> Fit:
        """The fit, with α for each language if that narrows the gaps out of fold."""
        without, trial = (self.measures(self.out_of_fold(alpha)) for alpha in (False, True))
        kept = may_discount and trial["frequency_gap"] < without["frequency_gap"]
        kept = kept and trial["accuracy"] > without["accuracy"] - ACCURACY_TO_SPARE
        steps = (
            Step(name="a threshold for each language", kept=True, measures=without),
            Step(name="a discount for each language", kept=kept, measures=trial),
        )
        fit = self.fitted(np.ones(len(self.examples), bool), kept)
        return fit.with_record(steps=(*fit.record.steps, *steps))

    def fitted(self, rows: Array, alpha: bool) -> Fit:
        """Calibrated on the pairs that the mask `rows` picks."""
        fit, keys = self.fit, self.examples.language_keys
        masks = {key: rows & (keys == key) for key in np.unique(keys[rows]).tolist()}
        if alpha:
            fit = fit.with_parameters(discounts=self._discounts(masks))
        scores = self.scores(fit)
        own = {key: self._verdict(scores, mask) for key, mask in masks.items()}
        threshold = float(np.median([verdict.threshold for verdict in own.values()]))
        sharpness = float(np.median([verdict.sharpness for verdict in own.values()]))
        verdicts = {
            key: replace(
                own[key],
                threshold=_shrunk(own[key].threshold, threshold, mask.sum() / _PAIRS_FOR_THRESHOLD),
                sharpness=_shrunk(own[key].sharpness, sharpness, mask.sum() / _PAIRS_FOR_SHARPNESS),
            )
            for key, mask in masks.items()
        }
        return fit.with_parameters(calibrations=verdicts)

    def scores(self, fit: Fit) -> Array:
        lengths = fit.head().norms(*for_alpha(self.frequencies))
        scores: Array = self.cosines * lengths.view(2, -1).prod(0).numpy()
        return scores

    def out_of_fold(self, alpha: bool) -> Array:
        """Each pair's verdict, from the other folds. One with no such verdict is "different"."""
        same, keys = np.zeros(len(self.examples), bool), self.examples.language_keys
        for train, test in self.examples.splits():
            fit = self.fitted(train, alpha)
            for key, verdict in fit.parameters.calibrations.items():
                same |= test & (keys == key) & (self.scores(fit) > verdict.threshold)
        return same

    def measures(self, same: Array) -> dict[str, float]:
        """Means over the sets."""
        examples, frequency = self.examples, self.frequencies.log.reshape(2, -1).mean(0)
        right = np.where(same, examples.labels, 1 - examples.labels)
        return {
            "accuracy": examples.by_set(lambda rows: float(right[rows].mean())),
            "frequency_gap": examples.by_set(
                lambda rows: frequency_gap(same[rows], examples.labels[rows], frequency[rows])
            ),
        }

    def _calibration(self, rows: Array) -> DiscountFitter:
        return DiscountFitter(
            self.examples.subset(rows), self.frequencies.log.reshape(2, -1)[:, rows]
        )

    def _verdict(self, scores: Array, rows: Array) -> Calibration:
        own = scores[rows], self.cosines[rows], self.plain[rows], self.examples.labels[rows]
        return Calibration.fitted(*own, self._calibration(rows).even)

    def _discounts(self, masks: dict[str, Array]) -> dict[str, ExponentialDiscount]:
        """A pair across two languages takes each side's own, so it has no say here."""
        single = {key: rows for key, rows in masks.items() if "-" not in key}
        own = {
            key: self._calibration(rows).discount(self.cosines[rows])
            for key, rows in single.items()
        }
        words = {key: len(set(self.examples.groups[rows])) for key, rows in single.items()}
        common = sum(own[key].m * words[key] for key in own) / max(1, sum(words.values()))
        return {
            key: replace(curve, m=_shrunk(curve.m, common, words[key] / _WORDS_FOR_SLOPE))
            for key, curve in own.items()
        }


def _shrunk(own: float, common: float, weight: float) -> float:
    """`own` counts `weight` times as much as `common`."""
    return float((weight * own + common) / (weight + 1))


PAIRS_FOR_STEPS = 50
_LEAST_SPREAD = 0.25


def with_verdicts(
    fit: Fit,
    ladder: ForwardSelection,
    calibration: DiscountFitter,
    frequencies: Frequencies,
    plain: Array,
    may_discount: bool,
) -> Fit:
    """`fit` with α and a verdict for each language, and with the ladder's steps on record.

    The ladder's scores are held out, so the thresholds suit pairs that the fit has not seen.
    """
    examples = calibration.examples
    if len({use.language for use in examples.uses}) > 1:
        fit = fit.with_record(steps=tuple(ladder.steps))
        return Multilingual(fit, examples, frequencies, ladder.scores, plain).calibrated(
            may_discount
        )
    is_enough = may_discount and len(examples) >= PAIRS_FOR_STEPS
    discount = _add_discount(ladder, calibration) if is_enough else None
    fit = fit.with_record(steps=tuple(ladder.steps))
    scores = calibration.discounted(ladder.scores, discount) if discount else ladder.scores
    threshold = calibration.threshold(scores)
    verdict = Calibration(
        threshold,
        sharpness(scores, threshold, examples.labels, examples.weights),
        calibration.plain_threshold(plain),
        calibration.threshold(ladder.scores),
    )
    return fit.with_parameters(discount=discount, calibration=verdict)


def _add_discount(
    ladder: ForwardSelection, calibration: DiscountFitter
) -> ExponentialDiscount | None:
    """Keep the discount, or part of it, if it narrows the gaps at next to no cost in accuracy."""
    if calibration.log_frequency.std() < _LEAST_SPREAD:
        ladder.skip("discount", "the words have no spread in frequency")
        return None
    before = ladder.current
    folds = [
        (cosines, calibration.discount(cosines, train))
        for cosines, (train, _) in zip(
            before.scores_by_fold, calibration.examples.splits(), strict=True
        )
    ]
    trials = {
        strength: ladder.measures(
            [calibration.discounted(c, replace(d, m=d.m * strength)) for c, d in folds]
        )
        for strength in (1, 0.75, 0.5, 0)
    }
    old = trials.pop(0)

    def narrowing(strength: float) -> float:
        new = trials[strength]
        if new["accuracy"] < old["accuracy"] - ACCURACY_TO_SPARE:
            return 0.0
        return sum(old[gap] - new[gap] for gap in ("frequency_gap", "balanced_gap")) / 2

    strength, full = max(trials, key=narrowing), calibration.discount(before.scores)
    discount = replace(full, m=full.m * strength)
    kept = discount.m > 0 and narrowing(strength) > 0.002
    detail = f"m = {discount.m:.4f}"
    ladder.steps.append(Step(name="discount", kept=kept, detail=detail, measures=trials[strength]))
    return discount if kept else None
