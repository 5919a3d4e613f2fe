"""Giving a fit a threshold and a probability from a few labelled pairs, and nothing else."""

from dataclasses import replace

import numpy as np

from hf_cosdisc.data.pairs import LabelledPairs, check_direction
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.comparison import Comparison
from hf_cosdisc.fits.fit import Fit, TrainingSet
from hf_cosdisc.formula.calibration import Calibration

FEWEST_PAIRS = 30
NOT_CALIBRATED = "It was made without labels, so it gives scores but no verdict or probability."


def check_enough(pairs: LabelledPairs, fewest: int) -> None:
    for key in np.unique(pairs.language_keys):
        labels = pairs.labels[pairs.language_keys == key]
        if len(labels) < fewest or not np.ptp(labels):
            raise InputError(
                f"Calibrating needs {fewest} pairs in each language, both same and different. "
                f"{str(key)!r} has {len(labels)}, with {len(set(labels))} kinds of label."
            )


def calibrated(fit: Fit, pairs: LabelledPairs, found: Comparison, plain: Comparison) -> Fit:
    """`found` are the fit's scores for the pairs, and `plain` those of plain cosine."""
    verdicts = dict(fit.parameters.verdicts)
    for key in np.unique(pairs.language_keys).tolist():
        rows = pairs.language_keys == key
        scores, cosines, baseline = (
            own[rows].astype(float) for own in (found.score, found.cosine, plain.score)
        )
        check_direction(scores, pairs.scaled_labels[rows], pairs.name)
        verdicts[key] = Calibration.fitted(
            scores, cosines, baseline, pairs.scaled_labels[rows], np.ones(len(scores))
        )
    data = TrainingSet(
        name=f"{pairs.name}, for the threshold", rows=len(pairs), licence=pairs.licence
    )
    notes = tuple(note for note in fit.record.notes if note != NOT_CALIBRATED)
    if len(fit.languages) == 1 and fit.languages[0] in verdicts:  # Nothing reads the general one.
        fit = fit.with_parameters(verdict=None)
    # The results on record were measured under the thresholds that these may replace.
    fit = fit.with_record(data=(*fit.record.data, data), notes=notes, results=())
    fit = fit.with_left_out(pairs.name, pairs.left_out)
    return replace(
        fit.with_parameters(verdicts=verdicts),
        method="calibrated" if fit.method in ("plain", "unlabelled") else fit.method,
    )
