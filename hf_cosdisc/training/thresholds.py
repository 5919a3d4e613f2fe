"""The last step of a word-level fit: α and the calibration, for one language or for several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.optimize import bisect
from scipy.special import expit

from hf_cosdisc.fits.fit import Fit, Step
from hf_cosdisc.fits.languages import length_and_form
from hf_cosdisc.formula.calibration import Calibration, best_threshold
from hf_cosdisc.formula.discount import DiscountCurve, ExponentialDiscount
from hf_cosdisc.formula.statistics import (
    GAP_BINS,
    Array,
    auc,
    bin_means,
    classification,
    frequency_bins,
    frequency_gap,
    spearman,
    trend,
)
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.inputs.batch import for_alpha
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.training.search import Examples, ForwardSelection

# With fewer pairs than this, only the threshold is fitted.
PAIRS_FOR_STEPS = 50
# How much accuracy may be given up to say "same" as often as people do.
_ACCURACY_TO_SPARE = 0.005
_MAX_M = 0.05
_MIN_FREQUENCY_SPREAD = 0.25
# A language's own estimate counts as much as that of all languages at so many words, or pairs.
_WORDS_FOR_M, _PAIRS_FOR_THRESHOLD, _PAIRS_FOR_SHARPNESS = 300, 5, 50
_WORDS_FOR_BALANCED_THRESHOLD = 30
# With fewer pairs than this, thresholds do not move with the length or the form.
_PAIRS_FOR_SLOPES = 1000

_threshold = partial(best_threshold, spare=_ACCURACY_TO_SPARE)


def word_selection(examples: Examples, frequencies: Frequencies, plain: Array) -> ForwardSelection:
    """A forward selection for word pairs, whose record shows accuracy and frequency gaps too."""
    fitter = DiscountFitter(examples, frequencies.log.reshape(2, -1))
    return ForwardSelection(examples, spearman if examples.graded else auc, plain, fitter.describe)


def with_calibration(
    fit: Fit, selection: ForwardSelection, frequencies: Frequencies, may_discount: bool = True
) -> Fit:
    """`fit` with α and a calibration for each language, and the selection's steps on record.

    The selection's scores are held out, so the thresholds suit pairs that the fit has not seen.
    """
    examples, cosines = selection.examples, selection.current.scores
    if len({use.language for use in examples.uses}) > 1:
        fit = fit.with_record(steps=tuple(selection.steps))
        pairs = Multilingual(fit, examples, frequencies, cosines, selection.plain)
        return pairs.calibrated(may_discount)
    fitter = DiscountFitter(examples, frequencies.log.reshape(2, -1))
    discount = None
    if may_discount and len(examples) >= PAIRS_FOR_STEPS:
        discount = fitter.offer_to(selection)
    scores = fitter.scores_with(cosines, discount) if discount else cosines
    calibration = Calibration.fitted(
        scores, cosines, selection.plain, examples.labels, examples.weights, _threshold
    )
    fit = fit.with_parameters(discount=discount, calibration=calibration)
    return fit.with_record(steps=tuple(selection.steps))


def discount_factors(discount: DiscountCurve, log_frequency: Array, is_stop: Array) -> Array:
    """1 / (α(x) α(y)), which turns a pair's cosine into its score. The arrays are (2, pairs)."""
    alpha = discount(torch.from_numpy(log_frequency).nan_to_num(), torch.from_numpy(is_stop))
    return (1 / alpha).prod(0).numpy()


@dataclass(frozen=True, eq=False)
class DiscountFitter:
    """Fits α to pairs in one language. `log_frequency` is (2, pairs), with a row for each side."""

    examples: Examples
    log_frequency: Array

    @cached_property
    def pair_frequency(self) -> Array:
        mean: Array = self.log_frequency.mean(0)
        return mean

    @cached_property
    def even_weights(self) -> Array:
        """Weights that are equal within each set."""
        sets = self.examples.sets
        weights: Array = bin_means(self.examples.weights, sets)[sets]
        return weights

    @cached_property
    def balanced_weights(self) -> Array:
        """Weights under which "same" is equally common at every frequency of a set."""
        labels, weights = self.examples.labels, self.examples.weights.copy()
        for number in np.unique(self.examples.sets):
            in_set = np.flatnonzero(self.examples.sets == number)
            wanted = np.average(labels[in_set], weights=weights[in_set])
            bins = frequency_bins(self.pair_frequency[in_set], GAP_BINS, weights[in_set])
            for bin_ in np.unique(bins):
                rows = in_set[bins == bin_]
                same = labels[rows]
                actual = np.average(same, weights=weights[rows])
                if 0 < actual < 1:
                    weights[rows] *= same * wanted / actual + (1 - same) * (1 - wanted) / (
                        1 - actual
                    )
        return weights

    def threshold(self, scores: Array, rows: Array) -> float:
        return _threshold(scores[rows], self.examples.labels[rows], self.examples.weights[rows])

    def scores_with(self, cosines: Array, discount: ExponentialDiscount) -> Array:
        no_stop_words = np.zeros(self.log_frequency.shape, bool)
        scores: Array = cosines * discount_factors(discount, self.log_frequency, no_stop_words)
        return scores

    def discount(self, cosines: Array, among: Array | None = None) -> ExponentialDiscount:
        """The discount under which predicting "same" too often has no trend with frequency.

        How often people say "same" at each frequency is partly an accident of how a set was
        built, so the pairs count half as they come and half balanced.
        """
        examples, frequency = self.examples, self.pair_frequency
        rows = np.ones(len(examples), dtype=bool) if among is None else among
        weights = self.even_weights + self.balanced_weights
        pivot = float(np.average(frequency[rows], weights=weights[rows]))
        low, high = np.quantile(self.log_frequency[:, rows], [0.005, 0.995]).tolist()

        def bias(m: float) -> float:
            """The slope of (predicted − labelled) against frequency. It rises with m."""
            scores = self.scores_with(cosines, ExponentialDiscount(m, pivot, low, high))
            margins = (scores - self.threshold(scores, rows)) / (0.1 * scores.std() + 1e-12)
            excess = expit(margins) - examples.labels
            return examples.mean_over_sets(
                lambda mask: trend(frequency[mask], excess[mask], weights[mask])[0], rows
            )

        if bias(0) >= 0:
            m = 0.0
        elif bias(_MAX_M) <= 0:
            m = _MAX_M
        else:  # `bias` jumps with the threshold, so m is not worth more than four decimals.
            m = bisect(bias, 0, _MAX_M, maxiter=11, disp=False)
        return ExponentialDiscount(m, pivot, low, high)

    def describe(self, scores_by_fold: Sequence[Array]) -> dict[str, float]:
        """Accuracy and frequency gaps, with each fold's threshold fitted on the other folds."""
        examples, labels, frequency = self.examples, self.examples.labels, self.pair_frequency
        same = np.zeros(len(examples), dtype=bool)
        for (train, test), scores in zip(examples.splits(), scores_by_fold, strict=True):
            same[test] = scores[test] > self.threshold(scores, train)

        def gap(weights: Array) -> float:
            return examples.mean_over_sets(
                lambda rows: frequency_gap(same[rows], labels[rows], frequency[rows], weights[rows])
            )

        return {
            "accuracy": classification(same, labels, examples.weights)["accuracy"],
            "frequency_gap": gap(self.even_weights),
            "balanced_gap": gap(self.balanced_weights),
        }

    def offer_to(self, selection: ForwardSelection) -> ExponentialDiscount | None:
        """The discount, or part of it, if it narrows the gaps at next to no cost in accuracy."""
        if self.log_frequency.std() < _MIN_FREQUENCY_SPREAD:
            selection.skip("discount", "the words have no spread in frequency")
            return None
        folds = zip(selection.current.scores_by_fold, self.examples.splits(), strict=True)
        fitted_folds = [(cosines, self.discount(cosines, train)) for cosines, (train, _) in folds]

        def measures_at(strength: float) -> dict[str, float]:
            scores_by_fold = [
                self.scores_with(cosines, replace(curve, m=curve.m * strength))
                for cosines, curve in fitted_folds
            ]
            return selection.measures(scores_by_fold)

        before = measures_at(0)
        after = {strength: measures_at(strength) for strength in (1, 0.75, 0.5)}

        def narrowing(strength: float) -> float:
            if after[strength]["accuracy"] < before["accuracy"] - _ACCURACY_TO_SPARE:
                return 0.0
            gaps = ("frequency_gap", "balanced_gap")
            return sum(before[gap] - after[strength][gap] for gap in gaps) / 2

        strength = max(after, key=narrowing)
        full = self.discount(selection.current.scores)
        discount = replace(full, m=full.m * strength)
        kept = discount.m > 0 and narrowing(strength) > 0.002
        selection.steps.append(
            Step(
                name="discount", kept=kept, detail=f"m = {discount.m:.4f}", measures=after[strength]
            )
        )
        return discount if kept else None


@dataclass(frozen=True, eq=False)
class Multilingual:
    """Fits α and a calibration for each of several languages.

    `cosines` are the pairs' scores under `fit`, which has no α yet, and `plain` are plain cosine's.
    A language with few pairs is drawn towards what the others have in common.

    Thresholds say "same" as often as the labels do. With `is_balanced`, they do so as if half of
    each set were "same", which suits sets whose shares say nothing of the pairs to come.
    """

    fit: Fit
    examples: Examples
    frequencies: Frequencies
    cosines: Array
    plain: Array
    is_balanced: bool = False

    @cached_property
    def lengths_and_forms(self) -> Array:
        """(2, pairs): the arguments of `Calibration.shift`."""
        uses, count = self.examples.uses, len(self.examples)
        return np.array(list(map(length_and_form, uses[:count], uses[count:]))).T

    @cached_property
    def weights(self) -> Array:
        """What each pair counts for in its language's threshold."""
        sets, labels = self.examples.sets, self.examples.labels
        weights: Array = bin_means(self.examples.weights, sets)[sets]
        if self.is_balanced:
            share = bin_means(labels, sets)[sets]
            weights = weights * (labels / share + (1 - labels) / (1 - share)) / 2
        return weights

    def calibrated(self, may_discount: bool = True) -> Fit:
        """The finished fit. It has α only if that narrows the frequency gaps out of fold."""
        before = self._measures(self.out_of_fold(False))
        after = self._measures(self.out_of_fold(True))
        kept = (
            may_discount
            and after["frequency_gap"] < before["frequency_gap"]
            and after["accuracy"] > before["accuracy"] - _ACCURACY_TO_SPARE
        )
        steps = (
            Step(name="a threshold for each language", kept=True, measures=before),
            Step(name="a discount for each language", kept=kept, measures=after),
        )
        fit = self.fitted(np.ones(len(self.examples), bool), kept)
        return fit.with_record(steps=(*fit.record.steps, *steps))

    def fitted(self, rows: Array, with_alpha: bool) -> Fit:
        """The fit, calibrated on the pairs that the mask `rows` picks."""
        keys = self.examples.language_keys
        masks = {key: rows & (keys == key) for key in np.unique(keys[rows]).tolist()}
        fit = self.fit.with_parameters(discounts=self._discounts(masks)) if with_alpha else self.fit
        scores = self.scores(fit)
        length_slope, form_gap = self._slopes(scores, rows)
        lengths, is_same_form = self.lengths_and_forms
        # The slopes say nothing of a short text against its translation, so those pairs get none.
        is_within = np.char.find(keys, "-") < 0
        shifts = (length_slope * lengths + form_gap * (is_same_form - 0.5)) * is_within
        columns = np.array(
            [scores - shifts, self.cosines - shifts, self.plain, self.examples.labels, self.weights]
        )
        alone = {key: Calibration.fitted(*columns[:, mask]) for key, mask in masks.items()}
        calibrations = {}
        for key, mask in masks.items():
            # Pairs across two languages score lower than those within one.
            alike = [each for other, each in alone.items() if ("-" in other) == ("-" in key)]
            common = np.median([(each.threshold, each.sharpness) for each in alike], 0)
            pairs, words = mask.sum(), len(set(self.examples.groups[mask]))
            trust = pairs / _PAIRS_FOR_THRESHOLD
            if self.is_balanced:
                trust = words / _WORDS_FOR_BALANCED_THRESHOLD
            threshold = _shrunk(alone[key].threshold, common[0], trust)
            pull = threshold - alone[key].threshold
            calibrations[key] = replace(
                alone[key],
                threshold=threshold,
                sharpness=_shrunk(alone[key].sharpness, common[1], pairs / _PAIRS_FOR_SHARPNESS),
                undiscounted_threshold=alone[key].undiscounted_threshold + pull,
                length_slope=0.0 if "-" in key else length_slope,
                form_gap=0.0 if "-" in key else form_gap,
            )
        return fit.with_parameters(calibrations=calibrations)

    def scores(self, fit: Fit) -> Array:
        """The pairs' scores under the discounts of `fit`."""
        norms = fit.head().norms(*for_alpha(self.frequencies))
        scores: Array = self.cosines * norms.view(2, -1).prod(0).numpy()
        return scores

    def out_of_fold(self, with_alpha: bool) -> Array:
        """Each pair's prediction from the other folds, or "different" if they lack its language."""
        same = np.zeros(len(self.examples), bool)
        for train, test in self.examples.splits():
            fit = self.fitted(train, with_alpha)
            scores = self.scores(fit)
            for key, calibration in fit.parameters.calibrations.items():
                rows = test & (self.examples.language_keys == key)
                shifts = calibration.shift(*self.lengths_and_forms[:, rows])
                same[rows] = scores[rows] > calibration.threshold + shifts
        return same

    def _measures(self, same: Array) -> dict[str, float]:
        labels, frequency = self.examples.labels, self.frequencies.log.reshape(2, -1).mean(0)
        correct = np.where(same, labels, 1 - labels)
        return {
            "accuracy": self.examples.mean_over_sets(lambda rows: float(correct[rows].mean())),
            "frequency_gap": self.examples.mean_over_sets(
                lambda rows: frequency_gap(same[rows], labels[rows], frequency[rows])
            ),
        }

    def _slopes(self, scores: Array, rows: Array) -> tuple[float, float]:
        """How far the score at which "same" is as likely as not moves with length, and with form.

        They are from one logistic regression, in which each language has its own intercept.
        """
        from sklearn.linear_model import LogisticRegression

        if rows.sum() < _PAIRS_FOR_SLOPES:
            return 0.0, 0.0
        keys, labels = self.examples.language_keys, self.examples.labels[rows]
        terms = np.c_[scores, self.lengths_and_forms.T, keys[:, None] == np.unique(keys)][rows]
        # Each pair is there as "same" and as "different", so that a rating can be partly both.
        weights = np.tile(self.weights[rows], 2) * np.r_[labels, 1 - labels] * len(labels)
        regression = LogisticRegression(C=100, solver="newton-cholesky")
        regression.fit(np.r_[terms, terms], np.repeat([1, 0], len(labels)), weights)
        score, length, form = regression.coef_[0, :3].tolist()
        return (-length / score, -form / score) if score > 0 else (0.0, 0.0)

    def _fitter(self, rows: Array) -> DiscountFitter:
        log_frequency = self.frequencies.log.reshape(2, -1)
        return DiscountFitter(self.examples.subset(rows), log_frequency[:, rows])

    def _discounts(self, masks: dict[str, Array]) -> dict[str, ExponentialDiscount]:
        curves, words = {}, {}
        for key, rows in masks.items():
            if "-" not in key:  # Each side of a pair across languages takes its language's curve.
                curves[key] = self._fitter(rows).discount(self.cosines[rows])
                words[key] = len(set(self.examples.groups[rows]))
        common = sum(curves[key].m * words[key] for key in curves) / max(1, sum(words.values()))
        return {
            key: replace(curve, m=_shrunk(curve.m, common, words[key] / _WORDS_FOR_M))
            for key, curve in curves.items()
        }


def _shrunk(estimate: float, common: float, weight: float) -> float:
    """The mean in which `estimate` counts `weight` times as much as `common`."""
    return float((weight * estimate + common) / (weight + 1))
