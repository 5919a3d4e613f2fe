"""α and a verdict for each language, on vectors that all of them share."""

from dataclasses import dataclass, replace

import numpy as np

from hf_cosdisc.artifact.config import Step
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.batch import for_alpha
from hf_cosdisc.formula.discount import ExponentialDiscount
from hf_cosdisc.formula.statistics import Array, frequency_gap
from hf_cosdisc.formula.verdict import Verdict
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.training.calibration import ACCURACY_TO_SPARE, Calibration
from hf_cosdisc.training.examples import Examples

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
        return fit.with_parameters(verdicts=verdicts)

    def scores(self, fit: Fit) -> Array:
        lengths = fit.head().lengths(*for_alpha(self.frequencies))
        scores: Array = self.cosines * lengths.view(2, -1).prod(0).numpy()
        return scores

    def out_of_fold(self, alpha: bool) -> Array:
        """Each pair's verdict, from the other folds. One with no such verdict is "different"."""
        same, keys = np.zeros(len(self.examples), bool), self.examples.language_keys
        for train, test in self.examples.splits():
            fit = self.fitted(train, alpha)
            for key, verdict in fit.parameters.verdicts.items():
                same |= test & (keys == key) & (self.scores(fit) > verdict.threshold)
        return same

    def measures(self, same: Array) -> dict[str, float]:
        """Means over the sets."""
        examples, frequency = self.examples, self.frequencies.log.reshape(2, -1).mean(0)
        right = np.where(same, examples.shares, 1 - examples.shares)
        return {
            "accuracy": examples.by_set(lambda rows: float(right[rows].mean())),
            "frequency_gap": examples.by_set(
                lambda rows: frequency_gap(same[rows], examples.shares[rows], frequency[rows])
            ),
        }

    def _calibration(self, rows: Array) -> Calibration:
        return Calibration(self.examples.subset(rows), self.frequencies.log.reshape(2, -1)[:, rows])

    def _verdict(self, scores: Array, rows: Array) -> Verdict:
        own = scores[rows], self.cosines[rows], self.plain[rows], self.examples.shares[rows]
        return Verdict.fitted(*own, self._calibration(rows).even)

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
