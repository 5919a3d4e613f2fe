"""A fit that is kept, with its thresholds fitted anew."""

from collections.abc import Sequence

from hf_cosdisc.auditing.performance import results_on
from hf_cosdisc.data.pairs import LabelledPairs, Pairs, labelled_pairs
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.model import CosDisc, calibrate


def calibrated_on(
    model: CosDisc, train: Sequence[Pairs], others: Sequence[Pairs], language: Languages, seed: int
) -> CosDisc:
    """`CosDisc.calibrate` on several sets, with results for the `others` in the fit's record."""
    targets, default = model.batcher.has_targets, model.fit.lexicon.language
    training, held_out = (
        [labelled_pairs(pairs, targets, language, default) for pairs in own]
        for own in (train, others)
    )
    return recalibrated(model, training, held_out, seed, None)


def recalibrated(
    model: CosDisc,
    train: list[LabelledPairs],
    others: list[LabelledPairs],
    seed: int,
    fewest: int | None,
) -> CosDisc:
    model = calibrate(model, LabelledPairs.joined(train), fewest)
    results = [result for pairs in others for result in results_on(model, pairs, seed)]
    fit = model.fit.with_record(results=tuple(results))
    for pairs in others:
        fit = fit.with_left_out(pairs.name, pairs.left_out)
    return CosDisc(model.backbone, fit)
