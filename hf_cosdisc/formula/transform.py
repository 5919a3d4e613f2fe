"""From hidden states to the formula's x: pooling, the Transform, and ways to fit a Transform."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

MAX_RANK = 256
# (width, k) orthonormal axes, and the (k,) factor to scale each by.
Directions = tuple[Tensor, Tensor]


def pool(layers: Sequence[Tensor], rows: Tensor, sizes: Tensor, weights: Tensor) -> Tensor:
    """(items, layers, width) float32 weighted sums of tokens' states.

    Each layer is (tokens, width). `rows` and `weights` list the first item's tokens, then the
    second's and so on, and `sizes` says how many each item has.
    """
    rows, weights = rows.to(layers[0].device), weights.to(layers[0].device)
    return torch.stack([_sums(layer.float(), rows, sizes, weights) for layer in layers], 1)


def _sums(states: Tensor, rows: Tensor, sizes: Tensor, weights: Tensor) -> Tensor:
    """`embedding_bag` gives the same sums in every run on CUDA. MPS lacks it before torch 2.10."""
    if states.device.type == "mps":
        items = torch.repeat_interleave(sizes).to(states.device)
        sums = states.new_zeros(len(sizes), states.shape[1])
        return sums.index_add(0, items, states[rows] * weights[:, None])
    starts = (sizes.cumsum(0) - sizes).to(states.device)
    return nn.functional.embedding_bag(rows, states, starts, mode="sum", per_sample_weights=weights)


@dataclass(frozen=True, eq=False)
class Transform:
    """Standardise each layer, average the layers, then rescale along some directions.

    `mean` and `scale` are (layers, width). `basis` is (width, k) and `gain` is (k,): the result
    is x + (x·basis ∘ gain)·basisᵀ. Each step that has no tensors is skipped.
    """

    mean: Tensor | None = None
    scale: Tensor | None = None
    basis: Tensor | None = None
    gain: Tensor | None = None

    def __call__(self, states: Tensor) -> Tensor:
        """(…, layers, width) to (…, width)."""
        if self.mean is not None:  # Fitted beside wider layers, a narrow one was padded with zeros.
            states = widened(states, self.mean.shape[-1])
        vectors = self.standardised(states).mean(-2)
        if self.basis is not None and self.gain is not None:
            basis = self.basis.to(vectors)
            vectors = widened(vectors, len(basis))
            vectors = vectors + (vectors @ basis * self.gain.to(vectors)) @ basis.T
        return vectors

    def standardised(self, states: Tensor) -> Tensor:
        if self.mean is None or self.scale is None:
            return states
        return (states - self.mean.to(states)) / self.scale.to(states)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: t.contiguous() for name, t in vars(self).items() if t is not None}

    def of_layers(self, layers: Sequence[int]) -> "Transform":
        """This transform for some of its layers, which are given by their place in it."""
        if self.mean is None or self.scale is None:
            return self
        return replace(self, mean=self.mean[list(layers)], scale=self.scale[list(layers)])

    def rescaled(self, basis: Tensor, factors: Tensor) -> "Transform":
        """This transform, then each direction times its factor. float16 halves a saved fit."""
        return replace(self, basis=basis.half().contiguous(), gain=factors.float() - 1)


def widened(states: Tensor, width: int) -> Tensor:
    """`states` padded with zeros to `width`, which changes no cosine."""
    missing = width - states.shape[-1]
    return nn.functional.pad(states, (0, missing)) if missing else states


def standardiser(states: Tensor, weights: Tensor | None = None) -> Transform:
    """The Transform that gives (n, layers, width) states zero mean and unit variance."""
    weights = torch.ones(len(states)) if weights is None else weights.float()
    weights = weights / weights.sum()
    mean = torch.tensordot(weights, states, 1)
    # In chunks, so that the states are never copied whole.
    squares = [
        torch.tensordot(chunk_weights, (chunk - mean).square_(), 1)
        for chunk, chunk_weights in zip(states.split(1024), weights.split(1024), strict=True)
    ]
    deviation = torch.stack(squares).sum(0).sqrt()
    # A dimension that hardly varies here would otherwise swamp the rest once it does.
    floor = (0.01 * deviation.mean(-1, keepdim=True)).clamp(min=1e-12)
    return Transform(mean, torch.maximum(deviation, floor))


def scatter(rows: Tensor, weights: Tensor) -> Tensor:
    """The (width, width) weighted sum of the rows' outer products."""
    return (rows * weights.to(rows)[:, None]).T @ rows


def whitening(rows: Tensor, weights: Tensor) -> Directions:
    """The principal axes of weighted rows, least variance first, and factors that even it out.

    scikit-learn's PCA takes no weights.
    """
    weights = (weights / weights.sum()).float()
    mean = weights @ rows
    covariance = torch.tensor(0.0)
    for chunk, chunk_weights in zip(rows.split(8192), weights.split(8192), strict=True):
        covariance = covariance + scatter(chunk - mean, chunk_weights)
    variance, axes = torch.linalg.eigh(covariance)
    relative = variance.clamp(min=0) / variance.mean().clamp(min=1e-30)
    # Small variances are unreliable, the more so the fewer the rows.
    floor = max(0.01, rows.shape[1] * float(weights.square().sum()))
    return axes, (relative + floor).rsqrt()


def contrasts(same: Tensor, different: Tensor) -> Iterator[tuple[tuple[int, int], Directions]]:
    """Candidate rescalings, each with its (shrinkage, power), by discriminant analysis.

    The arguments are the `scatter` of the differences within pairs of the same meaning, and within
    pairs of different meanings. A rescaling shrinks the directions in which uses of one meaning
    differ, such as inflection, and stretches those in which meanings differ.
    """
    width = len(same)
    same = same * width / same.trace().clamp(min=1e-30)
    different = different * width / different.trace().clamp(min=1e-30)
    variance, axes = torch.linalg.eigh(same)
    for shrinkage in (3, 10):
        whiten = axes * (variance + shrinkage).rsqrt()
        regularised = different + shrinkage * torch.eye(width)
        ratios, rotation = torch.linalg.eigh(whiten.T @ regularised @ whiten)
        for power in (1, 2):
            yield (shrinkage, power), _strongest(whiten @ rotation * ratios**power)


def _strongest(matrix: Tensor) -> Directions:
    """The axes that `matrix` rescales most, and their factors relative to the median."""
    squares, axes = torch.linalg.eigh(matrix @ matrix.T)
    factors = (squares / squares.median()).clamp(min=1e-6).sqrt()
    kept = factors.log().abs().argsort(descending=True)[:MAX_RANK]
    return axes[:, kept], factors[kept]
