"""Training a LoRA adapter: the settings, the model, the loss and the loop."""

import copy
import io
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers.pytorch_utils import Conv1D

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.cache import verified, with_checksum
from hf_cosdisc.encoder.states import Encoder
from hf_cosdisc.encoder.weights import DOWN, UP, Adapter, check_adaptable, share_weights
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.formula.discount import ExponentialDiscount, Head
from hf_cosdisc.formula.transform import Transform, standardiser, whitening
from hf_cosdisc.inputs.batch import for_alpha
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.processes import averaged, gather, rank_and_size
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.training.tuning_data import Lesson, PairLesson, SenseLesson

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    """The settings of `method="tuned"`.

    Args:
        epochs: Passes over each training set, times its weight in `set_weights`.
        batch_size: Pairs, or sense-tagged texts, in a step of each process.
        rank, learning_rate: LoRA's rank, and AdamW's highest rate.
        discount: Whether α is in the loss and in the fit.
        bfloat16: Train in bfloat16, which is quicker on GPUs and on processors that have it.

    Example:
        >>> Tuning(epochs=3, bfloat16=True)
    """

    epochs: float = 2.0
    batch_size: int = 24
    rank: int = 8
    learning_rate: float = 1e-3
    discount: bool = True
    bfloat16: bool = False

    def __post_init__(self) -> None:
        for name in "epochs", "batch_size", "rank", "learning_rate":
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be above 0, not {getattr(self, name)}.")


_LORA_SCALE, _DIRECTIONS = 2.0, 64
# A sense's centre is the mean of about so many of its latest uses.
_REMEMBERED_USES = 6
# Adam moves every weight at about one rate, so these say how far the Head's few may go.
_GAIN_RATE, _SLOPE_RATE, _VERDICT_RATE = 5.0, 0.2, 3.0


class LoraModel(nn.Module):
    """Its `state_dict` is all that tuning changes. `words` has the number of each sense's word."""

    centres: Tensor
    counts: Tensor

    def __init__(
        self, backbone: Backbone, fit: Fit, tuning: Tuning, sample: Sequence[Use], words: list[int]
    ) -> None:
        super().__init__()
        check_adaptable(backbone.transformer)
        top = backbone.network.layers_at_depth(11 / 12)[0]
        self.fit = fit.with_parameters(layers=(top,))
        self.level, self.discounts = self.fit.level_on(backbone), tuning.discount
        encoder = share_weights(backbone.transformer)
        self.encoder = Encoder(
            backbone.network_of(encoder.bfloat16() if tuning.bfloat16 else encoder)
        )
        self.names, self.lora = _with_lora(self.encoder, top, tuning.rank)
        batch = self.level.batch(sample)
        with torch.no_grad():
            states = self.encoder.pooled(batch, (top,)).cpu()
        # Machines may round differently, so all start from the first process's statistics.
        states = gather([states])[0]
        standard = standardiser(states)
        axes = whitening(standard(states), torch.ones(len(states)))[0][:, -_DIRECTIONS:]
        self.register_buffer("mean", standard.mean)
        self.register_buffer("scale", standard.scale)
        self.basis, self.gain = nn.Parameter(axes.clone()), nn.Parameter(torch.zeros(axes.shape[1]))
        low, pivot, high = torch.tensor(batch.frequencies.log).quantile(
            torch.tensor([0.0, 0.5, 1.0]).double()
        )
        self.curve = ExponentialDiscount(0.0, float(pivot), float(low), float(high))
        self.slope = nn.Parameter(torch.zeros(()))
        # The threshold and log sharpness for pairs, and those for a use against a sense's centre.
        self.verdicts = nn.Parameter(torch.tensor([[0.5, 2.0], [0.5, 2.0]]) / _VERDICT_RATE)
        self.words = torch.tensor(words, dtype=torch.long, device=backbone.device)
        self.register_buffer("centres", torch.zeros(len(words), states.shape[-1]))
        self.register_buffer("counts", torch.zeros(len(words)))
        self.to(backbone.device)

    def vectors(self, uses: Sequence[Use]) -> Tensor:
        batch = self.level.batch(uses)
        states = self.encoder.pooled(batch, self.fit.parameters.layers)
        curve = replace(self.curve, m=self.slope.cpu() * _SLOPE_RATE)  # type: ignore[arg-type]
        head = Head(self._transform(), curve if self.discounts else None)
        vectors: Tensor = head(states, *for_alpha(batch.frequencies))
        return vectors

    def loss(self, lesson: Lesson) -> Tensor:
        """Binary cross-entropy of the discounted scores. Every process calls this at each step."""
        vectors = self.vectors(lesson.uses)
        if isinstance(lesson, PairLesson):
            scores = torch.mul(*vectors.chunk(2)).sum(-1)
            loss = self._losses(scores, scores.new_tensor(lesson.shares), 0).mean()
            self._remember([], vectors[:0])
        else:
            loss = self._sense_loss(vectors, lesson)
            self._remember(lesson.senses, vectors)
        return loss

    def tuned(self) -> Fit:
        """The fit as it stands, without a verdict. float16 halves a saved adapter."""
        tensors = {
            name: (weight * (_LORA_SCALE if name.endswith(UP) else 1)).detach().half().cpu()
            for name, weight in zip(self.names, self.lora, strict=True)
        }
        own = {name: t.detach().cpu().clone() for name, t in self._transform().tensors.items()}
        transform = Transform(own["mean"], own["scale"], own["basis"].half(), own["gain"])
        fit = replace(self.fit, transform=transform, adapter=Adapter(tensors))
        curve = replace(self.curve, m=self.slope.item() * _SLOPE_RATE)
        return fit.with_parameters(discount=curve if self.discounts else None)

    def _transform(self) -> Transform:
        mean, scale = self.get_buffer("mean"), self.get_buffer("scale")
        return Transform(mean, scale, self.basis, self.gain * _GAIN_RATE)

    def _losses(self, scores: Tensor, shares: Tensor, kind: int) -> Tensor:
        threshold, log_sharpness = self.verdicts[kind] * _VERDICT_RATE
        logits = log_sharpness.exp() * (scores - threshold)
        return binary_cross_entropy_with_logits(logits, shares, reduction="none")

    def _sense_loss(self, vectors: Tensor, lesson: SenseLesson) -> Tensor:
        """Each use against the centre of each sense of its word. That dot product is the mean
        score against the sense's earlier uses, so one pass stands for many pairs."""
        senses = torch.tensor(lesson.senses, device=vectors.device)
        is_rival = (self.words[senses, None] == self.words) & (self.counts > 0)
        uses, rivals = is_rival.nonzero().T
        is_same = rivals == senses[uses]
        scores = (vectors[uses] * self.centres[rivals]).sum(-1)
        # A use's own sense counts as much as all its others, and only a use with both counts.
        sides = torch.bincount(2 * uses + is_same, minlength=2 * len(senses)).view(-1, 2)
        weights = sides.all(1)[uses] / sides[uses, is_same.long()]
        losses = self._losses(scores, is_same.float(), 1)
        return (losses * weights).sum() / weights.sum().clamp(min=20)

    @torch.no_grad()
    def _remember(self, senses: list[int], vectors: Tensor) -> None:
        if not len(self.words):
            return
        for own, found in gather([(senses, vectors.detach().cpu())]):
            for sense, vector in zip(own, found.to(self.centres), strict=True):
                self.counts[sense] = (self.counts[sense] + 1).clamp(max=_REMEMBERED_USES)
                self.centres[sense] += (vector - self.centres[sense]) / self.counts[sense]


def _with_lora(reader: Encoder, top: int, rank: int) -> tuple[list[str], nn.ParameterList]:
    """Puts LoRA on the linear layers of the upper half of the blocks that run."""
    from peft import LoraConfig, inject_adapter_in_model

    network = reader.network
    inside = {
        id(own)
        for block in network.blocks[network.depth // 2 : top] or network.blocks[:top]
        for own in block.modules()
    }
    modules = dict(network.module.named_modules())
    names = [
        n for n, own in modules.items() if id(own) in inside and isinstance(own, nn.Linear | Conv1D)
    ]
    if not names:
        raise InputError('This model has no layers of its own to tune. Use method="calibrated".')
    config = LoraConfig(
        r=rank,
        lora_alpha=_LORA_SCALE * rank,
        target_modules=names,
        fan_in_fan_out=isinstance(modules[names[0]], Conv1D),
    )
    inject_adapter_in_model(config, network.module)
    network.learns = True
    weights = {}
    for name in names:
        layer = network.module.get_submodule(name)
        weights[name + DOWN] = layer.lora_A["default"].float().weight
        weights[name + UP] = layer.lora_B["default"].float().weight
    return list(weights), nn.ParameterList(weights.values())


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

    def check(self, student: LoraModel, measure: float) -> None:
        self.measures.append((self.step, measure))
        logger.info("Step %d: %.1f on held-out words.", self.step, 100 * measure)
        if measure >= max(own for _, own in self.measures) - _NOISE:
            self.kept_step, self.kept = self.step, copy.deepcopy(dict(student.named_parameters()))

    @property
    def has_stalled(self) -> bool:
        return sum(step > self.kept_step for step, _ in self.measures) >= _PATIENCE


def train(
    student: LoraModel,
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
    path: Path | None, student: LoraModel, optimiser: torch.optim.Optimizer, history: History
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


def _resumed(path: Path | None, student: LoraModel, optimiser: torch.optim.Optimizer) -> History:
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
