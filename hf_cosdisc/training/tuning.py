"""Tune an adapter on most words, and calibrate the result on the others."""

import hashlib
import random
from pathlib import Path

import numpy as np
import torch

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.weights import exact_digest
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.formula.discount import ExponentialDiscount
from hf_cosdisc.formula.statistics import auc, spearman
from hf_cosdisc.io.processes import rank_and_size
from hf_cosdisc.model import CosDisc
from hf_cosdisc.training.examples import Examples
from hf_cosdisc.training.lora import LoraModel, Tuning, train
from hf_cosdisc.training.search import ForwardSelection
from hf_cosdisc.training.thresholds import DiscountFitter, with_verdicts
from hf_cosdisc.training.tuning_data import TrainingSplit, cropped

# Early stopping reads so many pairs, with so many characters on each side of the target.
_CHECKED_PAIRS, _CHECKED_CONTEXT = 600, 55
_SAMPLE = 1000


def fit_tuned_words(
    backbone: Backbone,
    start: Fit,
    course: TrainingSplit,
    tuning: Tuning,
    seed: int,
    cache: Path | None,
) -> Fit:
    """`start` has every correction off. The run's checkpoint is kept in `cache`."""
    examples = Examples.of(course.held_out, course.held_out_weights, seed)
    first, second = examples.uses[: len(examples)], examples.uses[len(examples) :]
    plain, frequencies = CosDisc(backbone, start.uncorrected(backbone)).pipeline.compare(
        first, second
    )
    calibration = DiscountFitter(examples, frequencies.log.reshape(2, -1))
    measure = spearman if examples.graded else auc
    ladder = ForwardSelection(examples, measure, plain.cosine.astype(float), calibration.describe)

    uses = [use for lesson in course.lessons for use in lesson.uses]
    sample = random.Random(seed).sample(uses, min(len(uses), _SAMPLE))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        student = LoraModel(backbone, start, tuning, sample, course.words)
    chance = np.random.default_rng(seed).random(len(examples))
    checked = examples.subset(chance * len(examples) < _CHECKED_PAIRS)
    short = [cropped(use, _CHECKED_CONTEXT) for use in checked.uses]

    @torch.no_grad()
    def held_out() -> float:
        scores = torch.mul(*student.vectors(short).chunk(2)).sum(-1)
        return checked.measure(measure, scores.cpu().double().numpy())

    checkpoint = cache and cache / "tuning" / f"{_key(backbone, start, course, tuning, seed)}.pt"
    history = train(student, course.lessons, tuning.learning_rate, held_out, checkpoint)
    fit = student.tuned()

    found = CosDisc(backbone, fit).pipeline.compare(first, second)[0]
    detail = f"step {history.kept_step} of {history.step}"
    if isinstance(learned := fit.parameters.discount, ExponentialDiscount):
        detail += f", with m = {learned.m:.4f} in the loss"
    ladder.impose("tune an adapter", found.cosine.astype(float), detail)
    fit = fit.with_parameters(discount=None)
    fit = with_verdicts(
        fit, ladder, calibration, frequencies, plain.cosine.astype(float), tuning.discount
    )
    note = (
        f"The steps' measures, α and the threshold are from {len(examples):,} pairs of words that "
        "the adapter was not trained on."
    )
    return fit.with_record(notes=(note,))


def _key(backbone: Backbone, start: Fit, course: TrainingSplit, tuning: Tuning, seed: int) -> str:
    """A hash of all that the steps, and the choice of the best one, depend on."""
    digest = hashlib.sha256(exact_digest(backbone.network.module))
    digest.update(repr((start.digest, tuning, seed, rank_and_size()[1], course.words)).encode())
    for lesson in course.lessons:
        digest.update(repr(lesson).encode())
    for pairs, weight in zip(course.held_out, course.held_out_weights, strict=True):
        digest.update(repr((pairs.first, pairs.second, list(pairs.labels), weight)).encode())
    return digest.hexdigest()[:32]
