"""Level `tokens`, method `calibrated`."""

from dataclasses import replace

import numpy as np
import torch

from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.unlabelled import TokenStates
from hf_cosdisc.formula.discount import token_discount
from hf_cosdisc.formula.matching import SURPRISAL, MatchedTexts, Weighting, greedy_match
from hf_cosdisc.formula.statistics import Array, pearson
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.training.calibrated import Task
from hf_cosdisc.training.search import ForwardSelection, Point

_STEEPEST = 0.01
# log10 of the smoothing, the weight of punctuation, and the power.
_WEIGHT_BOUNDS = [(-7.0, -3.0), (0.05, 1.0), (0.02, 0.4)]


def fit_calibrated_tokens(task: Task) -> Fit:
    layers = task.backbone.network.layers_at_depth(
        6 / 12, 7 / 12, 8 / 12, 8.5 / 12, 9 / 12, 10 / 12, 11 / 12, 12 / 12
    )
    texts = TokenStates.read(
        task.backbone, task.fit.with_parameters(layers=layers), task.examples.uses
    )
    standard = standardiser(texts.states, texts.ordinary)
    pairs = torch.arange(len(task.examples.uses)).view(2, -1)

    def f1(fit: Fit) -> Array:
        batch, layer = texts.unweighted.weighted(fit.parameters.weighting), fit.parameters.layers[0]
        vectors = fit.head()(texts.states[:, layers.index(layer), None], batch.log_frequency)
        matched = MatchedTexts(vectors, batch.weights, batch.unknown, batch.tokens_per_use)
        return greedy_match(matched, *pairs)[0, 2].double().numpy()

    def by_layer(transform: Transform) -> dict[Fit, Array]:
        fits = (
            replace(task.fit, transform=transform.of_layers([n])).with_parameters(layers=(layer,))
            for n, layer in enumerate(layers)
        )
        return {own: f1(own) for own in fits}

    def named(own: Fit) -> str:
        return f"layer {own.parameters.layers[0]}"

    ladder = ForwardSelection(task.examples, pearson, f1(task.fit))
    fit = ladder.offer("choose the layer", by_layer(Transform()), named) or task.fit
    fit = ladder.offer("standardise", by_layer(standard), named) or fit

    def weighted(weighting: Weighting) -> Array:
        return f1(fit.with_parameters(weighting=weighting))

    visited = ladder.explore(task.search, lambda at: weighted(_weighting(at)), _WEIGHT_BOUNDS)
    weightings = {_weighting(at): scores for at, scores in visited.items()}
    if weighting := ladder.offer(
        "weight by frequency", weightings | {SURPRISAL: weighted(SURPRISAL)}
    ):
        fit = fit.with_parameters(weighting=weighting)
    slopes = np.linspace(0, _STEEPEST, 11)[1:].tolist()
    candidates = {m: f1(fit.with_parameters(discount=token_discount(m))) for m in slopes}
    if slope := ladder.offer("discount", candidates, "m = {:.3f}".format):
        fit = fit.with_parameters(discount=token_discount(slope))
    return fit.with_record(steps=tuple(ladder.steps))


def _weighting(at: Point) -> Weighting:
    return Weighting(10 ** at[0], at[1], 0.0, at[2], per_word=True)
