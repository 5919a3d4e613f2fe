"""The last steps of a word-level fit: α, the threshold and the probability."""

from dataclasses import replace

from hf_cosdisc.artifact.config import Step
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.formula.discount import ExponentialDiscount
from hf_cosdisc.formula.statistics import Array
from hf_cosdisc.formula.verdict import Verdict, sharpness
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.training.calibration import ACCURACY_TO_SPARE, Calibration
from hf_cosdisc.training.ladder import Ladder
from hf_cosdisc.training.languages import Multilingual

PAIRS_FOR_STEPS = 50
_LEAST_SPREAD = 0.25


def with_verdicts(
    fit: Fit,
    ladder: Ladder,
    calibration: Calibration,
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
    verdict = Verdict(
        threshold,
        sharpness(scores, threshold, examples.shares, examples.weights),
        calibration.plain_threshold(plain),
        calibration.threshold(ladder.scores),
    )
    return fit.with_parameters(discount=discount, verdict=verdict)


def _add_discount(ladder: Ladder, calibration: Calibration) -> ExponentialDiscount | None:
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
