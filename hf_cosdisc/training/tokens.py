"""Level "tokens", method "calibrated": the metric's layer, weights and penalties, from ratings."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.formula.discount import DiscountCurve, token_discount
from hf_cosdisc.formula.matching import SURPRISAL, MatchedTexts, Weighting, best_matches
from hf_cosdisc.formula.penalties import CONFLICTS, DEFAULT_PENALTIES, Penalties
from hf_cosdisc.formula.statistics import Array, pearson
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.inputs.token_pairs import TokenPairs
from hf_cosdisc.training.calibrated import Task
from hf_cosdisc.training.examples import MIN_PAIRS, Examples
from hf_cosdisc.training.search import BayesianSearch, ForwardSelection, Point

_DEPTHS = np.array([6, 7, 8, 8.5, 9, 10, 11, 12]) / 12
_SLOPES = (0.001, 0.003, 0.01)
# log10 of the smoothing, the weight of punctuation, and the power.
_WEIGHT_BOUNDS = [(-7.0, -3.0), (0.05, 1.0), (0.02, 0.4)]
# For each of the penalties, what the record calls its step, and the values to search.
_TERMS = {
    "power": ("add errors by a norm", (1.0, 4.0)),
    "number": ("conflicts of number", (0.0, 0.8)),
    "negation": ("conflicts of negation", (0.0, 0.8)),
    "name": ("discount names", (0.0, 1.0)),
    "rare": ("discount rare words", (0.0, 1.0)),
    "missing": ("discount missing words", (0.0, 0.9)),
    "shared": ("weigh shared words", (0.0, 2.0)),
}


def fit_calibrated_tokens(task: Task) -> Fit:
    """Each step is kept only if it raises Pearson's correlation on pairs that were left out."""
    # Rated texts are hardly ever in the wrong language, so that penalty cannot be fitted.
    penalties = Penalties(language=DEFAULT_PENALTIES.language)
    start, examples = task.fit.with_parameters(penalties=penalties), task.examples
    layers = task.layers or task.backbone.network.layers_at_depth(*_DEPTHS)
    pipeline = Pipeline(task.backbone, start)
    first, second = examples.uses[: len(examples)], examples.uses[len(examples) :]
    pairs = TokenPairs.of(pipeline.preprocessor, list(zip(first, second, strict=True)))
    batch = pairs.texts.batch
    states = pipeline.token_states(batch, layers).cpu()

    @lru_cache(maxsize=1)  # Most steps leave the vectors as they are.
    def matches(layer: int, transform: Transform, discount: DiscountCurve | None) -> Array:
        head = replace(start, transform=transform).with_parameters(discount=discount).head()
        vectors = head(states[:, layers.index(layer), None], batch.log_frequency)
        texts = MatchedTexts(vectors, batch.weights, batch.unknown, batch.tokens_per_use)
        return best_matches(texts, torch.from_numpy(pairs.rows))[0]

    weights = lru_cache(maxsize=1)(pairs.weights)

    def scores(fit: Fit) -> Array:
        settings = fit.parameters
        best = matches(settings.layers[0], fit.transform, settings.discount)
        return pairs.scores(best, weights(settings.weighting), settings.penalties)[2]

    def offer(name: str, fits: list[Fit], detail: Callable[[Fit], str]) -> Fit | None:
        return selection.offer(name, {fit: scores(fit) for fit in fits}, detail)

    def on_each_layer(transform: Transform) -> list[Fit]:
        return [
            replace(start, transform=transform.of_layers([n])).with_parameters(layers=(layer,))
            for n, layer in enumerate(layers)
        ]

    def its_layer(fit: Fit) -> str:
        return f"layer {fit.parameters.layers[0]}"

    raw = on_each_layer(Transform())
    selection = ForwardSelection(_folded_by_language(examples), pearson, scores(raw[-1]))
    fit = offer("choose the layer", raw, its_layer) or raw[-1]
    fit = (
        offer("standardise", on_each_layer(standardiser(states, batch.weights > 0)), its_layer)
        or fit
    )

    def weighted(point: Point) -> Fit:
        weighting = Weighting(10 ** point[0], point[1], 0.0, point[2], per_word=True)
        return fit.with_parameters(weighting=weighting)

    visited = selection.explore(task.search, lambda point: scores(weighted(point)), _WEIGHT_BOUNDS)
    candidates = [*map(weighted, visited), fit.with_parameters(weighting=SURPRISAL)]
    fit = offer("weight by frequency", candidates, lambda _: "") or fit
    slopes = {fit.with_parameters(discount=token_discount(m)): m for m in _SLOPES}
    fit = offer("discount", list(slopes), lambda fit: f"m = {slopes[fit]}") or fit

    # A few conflicts say nothing about what one should cost, so then it gets the default.
    counts = dict(zip(CONFLICTS, pairs.evidence.conflicts.sum(0), strict=True))
    usual = {flag: getattr(DEFAULT_PENALTIES, flag) for flag in counts if counts[flag] < MIN_PAIRS}
    penalties = fit_penalties(
        selection,
        task.search,
        lambda penalties: scores(fit.with_parameters(penalties=penalties)),
        penalties,
        usual,
    )
    return fit.with_parameters(penalties=penalties).with_record(steps=tuple(selection.steps))


def fit_penalties(
    selection: ForwardSelection,
    search: BayesianSearch,
    scores: Callable[[Penalties], Array],
    penalties: Penalties,
    fixed: Mapping[str, float],
) -> Penalties:
    """Add the terms to `penalties` one at a time. The `fixed` ones are set, and not searched."""
    for term, (name, bounds) in _TERMS.items():

        def changed(point: Point, term: str = term, kept: Penalties = penalties) -> Penalties:
            values: dict[str, Any] = {term: round(point[0], 2)}
            return replace(kept, **values)

        if term in fixed:
            penalties = changed((fixed[term],))
            selection.impose(name, scores(penalties), f"{fixed[term]}, for want of such pairs")
            continue
        visited = selection.explore(search, lambda point: scores(changed(point)), [bounds])
        if best := selection.offer(name, visited, lambda point: f"{point[0]:.2f}"):
            penalties = changed(best)
    return penalties


def _folded_by_language(examples: Examples) -> Examples:
    """With three languages or more, each step is judged on a language that had no say in it."""
    languages, folds = np.unique(examples.language_keys, return_inverse=True)
    return replace(examples, folds=folds) if len(languages) >= 3 else examples
