"""The steps of tuning: the optimiser, early stopping, and a checkpoint to resume from."""

import copy
import io
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch

from hf_cosdisc.encoding.cache import verified, with_checksum
from hf_cosdisc.io.files import replacing
from hf_cosdisc.runtime.processes import averaged, gather, rank_and_size
from hf_cosdisc.runtime.progress import progress
from hf_cosdisc.training.tuning.lessons import Lesson
from hf_cosdisc.training.tuning.student import Student

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 60
_KEPT_RUNS = 4
_CHECKS, _PATIENCE, _WARM_UP = 6, 3, 0.06
# The held-out measure is noisy, so a later state is preferred unless it is worse by more.
_NOISE = 0.005


@dataclass
class History:
    """The steps done, the held-out measure at each check, and the weights that are kept."""

    step: int = 0
    measures: list[tuple[int, float]] = field(default_factory=list)
    kept_step: int = 0
    kept: dict[str, torch.Tensor] = field(default_factory=dict)

    def check(self, student: Student, measure: float) -> None:
        self.measures.append((self.step, measure))
        logger.info("Step %d: %.1f on held-out words.", self.step, 100 * measure)
        if measure >= max(own for _, own in self.measures) - _NOISE:
            self.kept_step, self.kept = self.step, copy.deepcopy(dict(student.named_parameters()))

    @property
    def has_stalled(self) -> bool:
        return sum(step > self.kept_step for step, _ in self.measures) >= _PATIENCE


def train(
    student: Student,
    lessons: list[Lesson],
    learning_rate: float,
    measure: Callable[[], float],
    checkpoint: Path | None,
) -> History:
    """Leaves `student` with its best weights. Each process takes one lesson at each step."""
    rank, size = rank_and_size()
    steps, weights = -(-len(lessons) // size), list(student.parameters())
    optimiser = torch.optim.AdamW(weights, learning_rate, weight_decay=0.0)
    history = _resumed(checkpoint, student, optimiser)
    if not history.measures:
        history.check(student, gather([measure()])[0])
    checks, saved = {-(-n * steps // _CHECKS) for n in range(1, _CHECKS + 1)}, time.monotonic()
    for step in progress("Tuning", range(history.step, steps), unit="step"):
        if history.has_stalled:
            break
        share = (step + 0.5) / steps
        optimiser.param_groups[0]["lr"] = learning_rate * min(share / _WARM_UP, 1 - share)
        loss = student.loss(lessons[(step * size + rank) % len(lessons)])
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        for weight, gradient in zip(weights, averaged(gradients), strict=True):
            weight.grad = gradient
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        history.step = step + 1
        if history.step in checks:
            history.check(student, gather([measure()])[0])
        if history.step in checks or time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
            _save(checkpoint, student, optimiser, history)
            saved = time.monotonic()
    student.load_state_dict(history.kept, strict=False)
    return history


def _save(
    path: Path | None, student: Student, optimiser: torch.optim.Optimizer, history: History
) -> None:
    if path is None or rank_and_size()[0]:
        return
    content = io.BytesIO()
    torch.save([student.state_dict(), optimiser.state_dict(), vars(history)], content)
    try:
        with replacing(path) as draft:
            draft.write_bytes(with_checksum(content.getvalue()))
        # A finished run's stays too, since its fit may yet fail to be saved.
        by_age = sorted(path.parent.glob("*.pt"), key=lambda own: -own.stat().st_mtime)
        for old in by_age[_KEPT_RUNS:]:
            old.unlink()
    except OSError as error:
        logger.warning("Going on without a checkpoint at %s: %s", path, error)


def _resumed(path: Path | None, student: Student, optimiser: torch.optim.Optimizer) -> History:
    """The first process reads the checkpoint, since only its machine is sure to have it."""
    content = None
    if path is not None and not rank_and_size()[0]:
        with suppress(OSError):
            if not (content := verified(path.read_bytes())):
                logger.warning("The checkpoint at %s is damaged, so tuning starts again.", path)
    if not (content := gather([content])[0]):
        return History()
    weights, moments, history = torch.load(io.BytesIO(content), "cpu", weights_only=True)
    student.load_state_dict(weights)
    optimiser.load_state_dict(moments)
    logger.warning("Tuning resumes after step %d.", history["step"])
    return History(**history)
