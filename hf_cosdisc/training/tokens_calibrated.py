"""Level `tokens`, method `calibrated`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.formula.discount import ExponentialDiscount
from hf_cosdisc.formula.matching import f1_of
from hf_cosdisc.formula.pooling import Weighting
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.measures import Array, pearson
from hf_cosdisc.pipeline.sentence import PieceFacts
from hf_cosdisc.pipeline.tokens import TokenPipeline, piece_alpha
from hf_cosdisc.training.bayesian import Point
from hf_cosdisc.training.ladder import Ladder
from hf_cosdisc.training.task import Task

_RARE, _FREQUENT = -20.0, -5.0
_STEEPEST = 0.01
# log10 of the smoothing, the weight of punctuation, and the power.
_WEIGHT_BOUNDS = [(-7.0, -3.0), (0.05, 1.0), (0.02, 0.4)]


def piece_discount(m: float) -> ExponentialDiscount:
    """α is 1 for rare words, and falls from there."""
    return ExponentialDiscount(m, _RARE, _RARE, _FREQUENT)


class _Matcher:
    """F1 for all the pairs at once, under any weights and discount."""

    def __init__(self, facts: Sequence[PieceFacts]) -> None:
        self._facts = PieceFacts.joined(facts)
        sizes, self._pairs = [len(own.share) for own in facts], len(facts) // 2
        # Pieces are numbered from 1, so that 0 can pad, with no weight.
        numbers = torch.arange(1, sum(sizes) + 1).split(sizes)
        order = np.argsort(np.reshape(sizes, (2, -1)).sum(0), kind="stable")
        self._batches = np.array_split(order, -(-self._pairs // 32))
        self._numbers = [self._sides(numbers, batch) for batch in self._batches]

    def cosines(self, states: Sequence[Tensor], layer: int, transform: Transform) -> list[Tensor]:
        own = transform.of_layers([layer])
        units = [normalize(own(text[:, layer : layer + 1]), dim=-1) for text in states]
        return [a @ b.mT for a, b in (self._sides(units, batch) for batch in self._batches)]

    def f1(
        self,
        cosines: Sequence[Tensor],
        weighting: Weighting | None = None,
        discount: ExponentialDiscount | None = None,
    ) -> Array:
        weights = torch.from_numpy(np.r_[0, self._facts.weights(weighting)]).float()
        alpha = torch.cat([torch.ones(1), piece_alpha(self._facts, discount)])
        scores = np.zeros(self._pairs)
        for batch, (a, b), own in zip(self._batches, self._numbers, cosines, strict=True):
            matches = own / (alpha[a][:, :, None] * alpha[b][:, None, :])
            scores[batch] = f1_of(matches.amax(-1), weights[a], matches.amax(-2), weights[b])[:, 2]
        return scores

    def _sides(self, texts: Sequence[Tensor], batch: Array) -> tuple[Tensor, Tensor]:
        blank = texts[0].new_zeros(1, *texts[0].shape[1:])  # Keeps empty texts' shapes valid.
        a, b = ([*(texts[n + start] for n in batch), blank] for start in (0, self._pairs))
        return pad_sequence(a, batch_first=True)[:-1], pad_sequence(b, batch_first=True)[:-1]


def fit_calibrated_tokens(task: Task) -> Fit:
    model = task.model
    layers = model.backbone.network.layers_at(6, 8, 9, 10, 12)
    pipeline = TokenPipeline(model.fit)
    read = pipeline.pieces(model.reader, pipeline.parse(task.examples.uses), layers)
    states, matcher = [own for own, _ in read], _Matcher([facts for _, facts in read])
    sample = read[:: -(-len(read) // 1000)]
    standard = standardiser(torch.cat([own[~facts.special] for own, facts in sample]))

    def by_layer(transform: Transform) -> dict[tuple[int], Array]:
        return {(n,): matcher.f1(matcher.cosines(states, n, transform)) for n in range(len(layers))}

    def named(choice: tuple[int]) -> str:
        return f"layer {layers[choice[0]]}"

    raw, last, transform = by_layer(Transform()), (len(layers) - 1,), Transform()
    ladder = Ladder(task.examples, pearson, raw[last])
    choice = ladder.offer("choose the layer", raw, named) or last
    if standardised := ladder.offer("standardise", by_layer(standard), named):
        choice, transform = standardised, standard
    cosines = matcher.cosines(states, choice[0], transform)

    def weights_at(point: Point) -> Weighting:
        return Weighting(10 ** point[0], point[1], 0.0, point[2], per_word=True)

    visited = ladder.explore(
        task.search, lambda at: matcher.f1(cosines, weights_at(at)), _WEIGHT_BOUNDS
    )
    point = ladder.offer("weight by frequency", visited)
    weighting = weights_at(point) if point else None
    slopes = np.linspace(0, _STEEPEST, 11)[1:].tolist()
    discounts = map(piece_discount, slopes)
    candidates = {discount: matcher.f1(cosines, weighting, discount) for discount in discounts}
    discount = ladder.offer("discount", candidates, lambda discount: f"m = {discount.m:.3f}")
    fit = replace(model.fit, transform=transform.of_layers(choice))
    fit = fit.with_parameters(layers=(layers[choice[0]],), weighting=weighting, discount=discount)
    return fit.with_record(steps=tuple(ladder.steps))
