"""Method `tuned`: train an adapter on most words, and calibrate the result on the others."""

import copy
import hashlib
import io
import logging
import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch.optim import Optimizer

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.cache import verified, with_checksum
from hf_cosdisc.encoder.weights import exact_digest
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.formula.discount import ExponentialDiscount
from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.processes import averaged, gather, rank_and_size
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.training.lora import LoraModel, Tuning
from hf_cosdisc.training.search import Examples
from hf_cosdisc.training.thresholds import with_calibration, word_selection
from hf_cosdisc.training.tuning_data import TrainingSplit, TuningBatch, cropped

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 60
_KEPT_CHECKPOINTS = 4
_USES_FOR_STATISTICS = 1000
_WARM_UP = 0.06
# Early stopping reads so many pairs, with so many characters on each side of the target.
_CHECKED_PAIRS, _CHECKED_CONTEXT = 600, 55
_CHECKS, _PATIENCE = 6, 3
# The held-out measure is noisy, so a later state is preferred unless it is worse by more.
_NOISE = 0.005


def fit_tuned_words(
    backbone: Backbone,
    start: Fit,
    split: TrainingSplit,
    tuning: Tuning,
    seed: int,
    cache: Path | None,
) -> Fit:
    """`start` has every correction off. The run's checkpoint is kept in `cache`."""
    examples = Examples.of(split.held_out, split.held_out_weights, seed)
    sides = examples.uses[: len(examples)], examples.uses[len(examples) :]
    plain, frequencies = Pipeline(backbone, start.uncorrected(backbone)).compare(*sides)
    selection = word_selection(examples, frequencies, plain.cosine.astype(float))

    uses = [use for batch in split.batches for use in batch.uses]
    sample = random.Random(seed).sample(uses, min(len(uses), _USES_FOR_STATISTICS))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = LoraModel(backbone, start, tuning, sample, split.sense_words)
    chance = np.random.default_rng(seed).random(len(examples))
    checked = examples.subset(chance * len(examples) < _CHECKED_PAIRS)
    checked_uses = [cropped(use, _CHECKED_CONTEXT) for use in checked.uses]

    @torch.no_grad()
    def measure() -> float:
        first, second = model.vectors(checked_uses).chunk(2)
        scores = (first * second).sum(-1).cpu().double().numpy()
        return checked.measure(selection.measure, scores)

    name = f"{_run_key(backbone, start, split, tuning, seed)}-{model.dtype}.pt"
    checkpoint, scales_loss = cache and cache / "tuning" / name, model.dtype == torch.float16
    history = train(model, split.batches, tuning.learning_rate, measure, checkpoint, scales_loss)
    fit = model.to_fit()

    tuned, _ = Pipeline(backbone, fit).compare(*sides)
    detail = f"step {history.best_step} of {history.step}"
    if isinstance(fit.parameters.discount, ExponentialDiscount):
        detail += f", with m = {fit.parameters.discount.m:.4f} in the loss"
    selection.impose("tune an adapter", tuned.cosine.astype(float), detail)
    fit = fit.with_parameters(discount=None)
    fit = with_calibration(fit, selection, frequencies, tuning.discount)
    note = (
        f"The steps' measures, α and the threshold are from {len(examples):,} pairs of words that "
        "the adapter was not trained on."
    )
    return fit.with_record(notes=(note,))


@dataclass
class History:
    """The steps done, the (step, held-out measure) of each check, and the best weights so far.

    `loss_scaling` is the state of the GradScaler, which only float16 needs.
    """

    step: int = 0
    checks: list[tuple[int, float]] = field(default_factory=list)
    best_step: int = 0
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    loss_scaling: dict[str, float] = field(default_factory=dict)

    def check(self, model: LoraModel, measure: Callable[[], float]) -> None:
        value = gather([measure()])[0]  # All processes must stop at the same step.
        self.checks.append((self.step, value))
        logger.info("Step %d: %.1f on held-out words.", self.step, 100 * value)
        if value >= max(earlier for _, earlier in self.checks) - _NOISE:
            self.best_step = self.step
            self.best_weights = copy.deepcopy(dict(model.named_parameters()))

    @property
    def has_stalled(self) -> bool:
        return sum(step > self.best_step for step, _ in self.checks) >= _PATIENCE


def train(
    model: LoraModel,
    batches: list[TuningBatch],
    learning_rate: float,
    measure: Callable[[], float],
    checkpoint: Path | None,
    scales_loss: bool = False,
) -> History:
    """Leaves `model` with its best weights. Each process takes one batch at each step.

    `scales_loss` keeps gradients from underflowing in float16, and skips a step that overflows.
    """
    rank, processes = rank_and_size()
    steps, weights = math.ceil(len(batches) / processes), list(model.parameters())
    optimiser = torch.optim.AdamW(weights, learning_rate, weight_decay=0.0)
    history = _resume(checkpoint, model, optimiser)
    scaler = torch.GradScaler(weights[0].device.type, enabled=scales_loss)
    if history.checks:
        scaler.load_state_dict(history.loss_scaling)
    else:
        history.check(model, measure)
    steps_to_check = {math.ceil(n * steps / _CHECKS) for n in range(1, _CHECKS + 1)}
    saved_at = time.monotonic()
    for step in progress("Tuning", range(history.step, steps), unit="step"):
        if history.has_stalled:
            break
        done = (step + 0.5) / steps
        optimiser.param_groups[0]["lr"] = learning_rate * min(done / _WARM_UP, 1 - done)
        loss = model.loss(batches[(step * processes + rank) % len(batches)])
        gradients = torch.autograd.grad(scaler.scale(loss), weights, materialize_grads=True)
        for weight, gradient in zip(weights, averaged(gradients), strict=True):
            weight.grad = gradient
        scaler.unscale_(optimiser)  # After averaging, so that all processes skip the same steps.
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        scaler.step(optimiser)
        scaler.update()
        history.step, history.loss_scaling = step + 1, scaler.state_dict()
        if is_checked := history.step in steps_to_check:
            history.check(model, measure)
        if is_checked or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
            if checkpoint is not None and rank == 0:
                _save(checkpoint, model, optimiser, history)
            saved_at = time.monotonic()
    model.load_state_dict(history.best_weights, strict=False)
    return history


def _run_key(
    backbone: Backbone, start: Fit, split: TrainingSplit, tuning: Tuning, seed: int
) -> str:
    """A hash of all that the steps, and the choice of the best one, depend on."""
    digest = hashlib.sha256(exact_digest(backbone.network.module))
    _, processes = rank_and_size()
    digest.update(repr((start.digest, tuning, seed, processes, split.sense_words)).encode())
    for batch in split.batches:
        digest.update(repr(batch).encode())
    for pairs, weight in zip(split.held_out, split.held_out_weights, strict=True):
        digest.update(repr((pairs.first, pairs.second, list(pairs.labels), weight)).encode())
    return digest.hexdigest()[:32]


def _save(path: Path, model: LoraModel, optimiser: Optimizer, history: History) -> None:
    content = io.BytesIO()
    torch.save([model.state_dict(), optimiser.state_dict(), vars(history)], content)
    try:
        with replacing(path) as draft:
            draft.write_bytes(with_checksum(content.getvalue()))
        # A finished run's checkpoint stays too, since its fit may yet fail to be saved.
        newest_first = sorted(path.parent.glob("*.pt"), key=lambda file: -file.stat().st_mtime)
        for old in newest_first[_KEPT_CHECKPOINTS:]:
            old.unlink()
    except OSError as error:
        logger.warning("Going on without a checkpoint at %s: %s", path, error)


def _resume(path: Path | None, model: LoraModel, optimiser: Optimizer) -> History:
    """Load the checkpoint, if any. Only the first process's machine is sure to have it."""
    content = None
    rank, _ = rank_and_size()
    if path is not None and rank == 0:
        with suppress(OSError):
            content = verified(path.read_bytes())
            if not content:
                logger.warning("The checkpoint at %s is damaged, so tuning starts again.", path)
    content = gather([content])[0]
    if not content:
        return History()
    weights, moments, history = torch.load(io.BytesIO(content), "cpu", weights_only=True)
    model.load_state_dict(weights)
    optimiser.load_state_dict(moments)
    logger.warning("Tuning resumes after step %d.", history["step"])
    return History(**history)
