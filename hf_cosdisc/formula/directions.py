"""Directions to stretch or shrink, from labelled pairs or from a covariance."""

from collections.abc import Iterator

import torch
from torch import Tensor

MAX_RANK = 256
Directions = tuple[Tensor, Tensor]


def scatter(rows: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the rows' outer products."""
    return (rows * weights.to(rows)[:, None]).T @ rows


def contrasts(same: Tensor, different: Tensor) -> Iterator[tuple[tuple[int, int], Directions]]:
    """Candidate rescalings, by (shrinkage, power), from the scatter of pairs' differences.

    Each shrinks the directions in which uses of one meaning differ, such as inflection, and
    stretches those in which meanings differ.
    """
    width = len(same)
    same, different = (s * width / s.trace().clamp(min=1e-30) for s in (same, different))
    spread, axes = torch.linalg.eigh(same)
    for shrinkage in (3, 10):
        whiten = axes * (spread + shrinkage).rsqrt()
        padded = different + shrinkage * torch.eye(width)
        ratios, turn = torch.linalg.eigh(whiten.T @ padded @ whiten)
        for power in (1, 2):
            yield (shrinkage, power), _strongest(whiten @ turn * ratios**power)


def whitening(rows: Tensor, weights: Tensor) -> Directions:
    """The principal axes of `rows`, and the factors that even out their variance."""
    share = (weights / weights.sum()).float()
    mean = share @ rows
    parts = zip(rows.split(8192), share.split(8192), strict=True)
    covariance = sum((scatter(part - mean, own) for part, own in parts), torch.tensor(0.0))
    variance, axes = torch.linalg.eigh(covariance)
    relative = variance.clamp(min=0) / variance.mean().clamp(min=1e-30)
    # Small variances are unreliable, the more so the fewer the rows.
    floor = max(0.01, rows.shape[1] * float(share.square().sum()))
    return axes, (relative + floor).rsqrt()


def _strongest(matrix: Tensor) -> Directions:
    """The axes that `matrix` rescales most, and their factors relative to the median."""
    squares, axes = torch.linalg.eigh(matrix @ matrix.T)
    factors = (squares / squares.median()).clamp(min=1e-6).sqrt()
    kept = factors.log().abs().argsort(descending=True)[:MAX_RANK]
    return axes[:, kept], factors[kept]
