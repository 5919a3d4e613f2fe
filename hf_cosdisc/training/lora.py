"""What method `tuned` trains: a LoRA adapter with its Head, and their loss."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers.pytorch_utils import Conv1D

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.network import Network
from hf_cosdisc.encoder.states import Encoder
from hf_cosdisc.encoder.weights import DOWN, UP, Adapter, check_adaptable, share_weights
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.formula.discount import ExponentialDiscount, Head
from hf_cosdisc.formula.transform import Transform, standardiser, whitening
from hf_cosdisc.inputs.batch import for_alpha
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.processes import gather
from hf_cosdisc.training.tuning_data import PairBatch, SenseBatch, TuningBatch

logger = logging.getLogger(__name__)

_LORA_SCALE, _DIRECTIONS = 2.0, 64
# A sense's centre is the mean of about so many of its latest uses.
_REMEMBERED_USES = 6
# Adam moves every weight at about one rate. These weights are stored divided by a factor, so that
# they move faster or slower than LoRA's.
_GAIN_RATE, _M_RATE, _CALIBRATION_RATE = 5.0, 0.2, 3.0
_FOR_PAIRS, _FOR_SENSES = 0, 1


@dataclass(frozen=True)
class Tuning:
    """The settings of `method="tuned"`.

    Args:
        epochs: Passes over each training set, times its weight in `set_weights`.
        batch_size: Pairs, or sense-tagged texts, in a step of each process.
        rank, learning_rate: LoRA's rank, and AdamW's peak learning rate.
        discount: Whether α is in the loss and in the fit.
        bfloat16: Train in bfloat16, which is quicker on GPUs and on processors that have it.
            Otherwise tuning follows `accelerate launch --mixed_precision`.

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


def _training_dtype(tuning: Tuning, backbone: Backbone) -> torch.dtype:
    """The precision of the frozen weights and of the passes. What is learned stays in float32."""
    if backbone.dtype == torch.int8:
        raise InputError('Tuning needs a float dtype. The tuned fit can then run in "int8".')
    asked = "bf16" if tuning.bfloat16 else os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if asked == "bf16" or (asked == "fp16" and backbone.device.type != "cpu"):
        return torch.bfloat16 if asked == "bf16" else torch.float16
    if asked != "no":
        logger.warning("Tuning takes bf16, or fp16 on a GPU, so it goes on without %s.", asked)
    return backbone.dtype


class LoraModel(nn.Module):
    """A copy of the model with LoRA, and a Head to learn. Its `state_dict` is all that changes.

    The Head starts from the statistics of `sample`. `sense_words` numbers each sense's word.
    """

    mean: Tensor
    scale: Tensor
    centres: Tensor
    counts: Tensor

    def __init__(
        self,
        backbone: Backbone,
        fit: Fit,
        tuning: Tuning,
        sample: Sequence[Use],
        sense_words: list[int],
    ) -> None:
        super().__init__()
        check_adaptable(backbone.transformer)
        (layer,) = backbone.network.layers_at_depth(11 / 12)
        self.fit = fit.with_parameters(layers=(layer,))
        self.preprocessor = self.fit.level_on(backbone)
        transformer = share_weights(backbone.transformer)
        self.dtype = _training_dtype(tuning, backbone)
        if self.dtype != backbone.dtype:
            transformer.to(self.dtype)
        network = backbone.network_of(transformer)
        self.encoder = Encoder(network)
        lora = _add_lora(network, layer, tuning.rank)
        self.lora_names, self.lora = list(lora), nn.ParameterList(lora.values())

        batch = self.preprocessor.batch(sample)
        with torch.no_grad():
            states = self.encoder.pooled(batch, (layer,)).cpu()
        # Machines may round differently, so all start from the first process's statistics.
        states = gather([states])[0]
        if not states.isfinite().all():
            raise InputError(f"This model overflows in {self.dtype}. Tune it in bfloat16.")
        standard = standardiser(states)
        self.register_buffer("mean", standard.mean)
        self.register_buffer("scale", standard.scale)
        axes, _ = whitening(standard(states), torch.ones(len(states)))
        self.basis = nn.Parameter(axes[:, -_DIRECTIONS:].clone())
        self.gain = nn.Parameter(torch.zeros(self.basis.shape[1]))

        low, pivot, high = np.quantile(batch.frequencies.log, [0, 0.5, 1]).tolist()
        self.curve = ExponentialDiscount(0.0, pivot, low, high) if tuning.discount else None
        self.m = nn.Parameter(torch.zeros(()))
        # The threshold and log sharpness for pairs, and those for a use against a sense's centre.
        self.calibrations = nn.Parameter(torch.tensor([[0.5, 2.0], [0.5, 2.0]]) / _CALIBRATION_RATE)

        self.sense_words = torch.tensor(sense_words, dtype=torch.long, device=backbone.device)
        self.register_buffer("centres", torch.zeros(len(sense_words), states.shape[-1]))
        self.register_buffer("counts", torch.zeros(len(sense_words)))
        self.to(backbone.device)

    def vectors(self, uses: Sequence[Use]) -> Tensor:
        """(uses, width) discounted vectors, through which gradients reach every weight and m."""
        batch = self.preprocessor.batch(uses)
        states = self.encoder.pooled(batch, self.fit.parameters.layers)
        curve = self.curve and replace(self.curve, m=self.m.cpu() * _M_RATE)  # type: ignore[arg-type]
        transform = Transform(self.mean, self.scale, self.basis, self.gain * _GAIN_RATE)
        vectors: Tensor = Head(transform, curve)(states, *for_alpha(batch.frequencies))
        return vectors

    def loss(self, batch: TuningBatch) -> Tensor:
        """Binary cross-entropy of the discounted scores. Every process calls this at each step."""
        vectors = self.vectors(batch.uses)
        if isinstance(batch, PairBatch):
            first, second = vectors.chunk(2)
            scores = (first * second).sum(-1)
            loss = self._losses(scores, scores.new_tensor(batch.labels), _FOR_PAIRS).mean()
            self._update_centres([], vectors[:0])  # Another process may have a batch of senses.
        else:
            loss = self._sense_loss(vectors, batch)
            self._update_centres(batch.senses, vectors)
        return loss

    @torch.no_grad()
    def to_fit(self) -> Fit:
        """The fit as it stands, without a calibration. float16 halves a saved adapter."""
        adapter = {
            name: (weight * (_LORA_SCALE if name.endswith(UP) else 1)).half().cpu()
            for name, weight in zip(self.lora_names, self.lora, strict=True)
        }
        tensors = self.mean, self.scale, self.basis.half(), self.gain * _GAIN_RATE
        transform = Transform(*(tensor.cpu().contiguous() for tensor in tensors))
        curve = self.curve and replace(self.curve, m=self.m.item() * _M_RATE)
        fit = replace(self.fit, transform=transform, adapter=Adapter(adapter))
        return fit.with_parameters(discount=curve)

    @torch.no_grad()
    def continue_from(self, fit: Fit) -> None:
        """Take the adapter and the transform of a fit that `to_fit` made with the same settings."""
        assert fit.adapter is not None
        for name, weight in zip(self.lora_names, self.lora, strict=True):
            weight.copy_(fit.adapter.tensors[name]).div_(_LORA_SCALE if name.endswith(UP) else 1)
        for name, tensor in fit.transform.tensors.items():
            getattr(self, name).copy_(tensor / (_GAIN_RATE if name == "gain" else 1))

    def _losses(self, scores: Tensor, labels: Tensor, kind: int) -> Tensor:
        threshold, log_sharpness = self.calibrations[kind] * _CALIBRATION_RATE
        logits = log_sharpness.exp() * (scores - threshold)
        return binary_cross_entropy_with_logits(logits, labels, reduction="none")

    def _sense_loss(self, vectors: Tensor, batch: SenseBatch) -> Tensor:
        """Scores each use against the centre of each sense of its word.

        That is its mean score against the sense's earlier uses, so one pass stands for many pairs.
        """
        senses = torch.tensor(batch.senses, device=vectors.device)
        is_candidate = (self.sense_words[senses, None] == self.sense_words) & (self.counts > 0)
        uses, candidates = is_candidate.nonzero().T
        is_same = candidates == senses[uses]
        scores = (vectors[uses] * self.centres[candidates]).sum(-1)
        # The right sense counts as much as all the wrong ones, and only a use with both counts.
        wrong_and_right = torch.bincount(2 * uses + is_same, minlength=2 * len(senses)).view(-1, 2)
        weights = wrong_and_right.all(1)[uses] / wrong_and_right[uses, is_same.long()]
        losses = self._losses(scores, is_same.float(), _FOR_SENSES)
        return (losses * weights).sum() / weights.sum().clamp(min=20)

    @torch.no_grad()
    def _update_centres(self, senses: list[int], vectors: Tensor) -> None:
        """Move each sense's running mean towards its new uses, from all processes."""
        if not len(self.sense_words):
            return
        for new_senses, new_vectors in gather([(senses, vectors.detach().cpu())]):
            for sense, vector in zip(new_senses, new_vectors.to(self.centres), strict=True):
                self.counts[sense] = (self.counts[sense] + 1).clamp(max=_REMEMBERED_USES)
                self.centres[sense] += (vector - self.centres[sense]) / self.counts[sense]


def _add_lora(network: Network, layer: int, rank: int) -> dict[str, nn.Parameter]:
    """Put LoRA on the linear layers from half-way up to `layer`, and return its weights by name."""
    from peft import LoraConfig, inject_adapter_in_model

    blocks = network.blocks[network.depth // 2 : layer] or network.blocks[:layer]
    in_blocks = {module for block in blocks for module in block.modules()}
    linear = {
        name: module
        for name, module in network.module.named_modules()
        if module in in_blocks and isinstance(module, nn.Linear | Conv1D)
    }
    if not linear:
        raise InputError('This model has no layers of its own to tune. Use method="calibrated".')
    config = LoraConfig(
        r=rank,
        lora_alpha=_LORA_SCALE * rank,
        target_modules=list(linear),
        fan_in_fan_out=isinstance(next(iter(linear.values())), Conv1D),
    )
    inject_adapter_in_model(config, network.module)
    network.learns = True
    weights = {}
    for name in linear:
        adapted = network.module.get_submodule(name)
        weights[name + DOWN] = adapted.lora_A["default"].float().weight
        weights[name + UP] = adapted.lora_B["default"].float().weight
    return weights
