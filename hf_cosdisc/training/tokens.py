"""Level "tokens", method "calibrated": the metric's layer, weights and penalties, from ratings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.formula.discount import DiscountCurve, token_discount
from hf_cosdisc.formula.matching import (
    CONFLICTS,
    DEFAULT_PENALTIES,
    SURPRISAL,
    MatchedTexts,
    Penalties,
    Weighting,
    best_matches,
)
from hf_cosdisc.formula.statistics import Array, pearson
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.inputs.token_pairs import TokenPairs
from hf_cosdisc.training.calibrated import Task
from hf_cosdisc.training.search import MIN_PAIRS, BayesianSearch, Examples, ForwardSelection, Point

_DEPTHS = np.array([6, 7, 8, 8.5, 9, 10, 11, 12]) / 12
_MARGIN = 0.0002  # The least gain in correlation that earns a term its place.
# A steeper α or a higher power can gain correlation, and yet rank one reference's outputs worse.
_SLOPES, _MAX_POWER = (0.001, 0.002, 0.003), 2.5
# log10 of the smoothing, the weight of punctuation, and the power.
_WEIGHT_BOUNDS = [(-7.0, -3.0), (0.05, 1.0), (0.02, 0.4)]
# For each of the penalties, what the record calls its step, and the values to search.
_TERMS = {
    "power": ("add errors by a norm", (1.0, _MAX_POWER)),
    # Ratings that count errors reward any amount of this. Direct assessments reward this much.
    "length": ("allow for length", (0.0, 0.15)),
    "number": ("conflicts of number", (0.0, 0.8)),
    "negation": ("conflicts of negation", (0.0, 0.8)),
    "name": ("penalise names", (0.0, 0.9)),
    "rare": ("penalise rare words", (0.0, 0.9)),
    "missing": ("penalise missing words", (0.0, 0.9)),
    "shared": ("weigh shared words", (0.1, 2.0)),
}


def fit_calibrated_tokens(task: Task) -> Fit:
    """Each step is kept only if it raises Pearson's correlation on pairs that were left out."""
    start, examples = task.fit.with_parameters(penalties=Penalties()), task.examples
    layers = task.layers or task.backbone.network.layers_at_depth(*_DEPTHS)
    pipeline = Pipeline(task.backbone, start)
    first, second = examples.uses[: len(examples)], examples.uses[len(examples) :]
    pairs = TokenPairs.of(pipeline.preprocessor, list(zip(first, second, strict=True)))
    batch = pairs.texts.batch
    states = pipeline.token_states(batch, layers).cpu()

    # A kind of conflict that few pairs have cannot be fitted, so it costs what it does by default.
    counts = dict(zip(CONFLICTS, pairs.evidence.conflicts.sum(0), strict=True))
    fitted_conflicts = [flag for flag in ("number", "negation") if counts[flag] >= MIN_PAIRS]
    defaults = {f: getattr(DEFAULT_PENALTIES, f) for f in CONFLICTS if f not in fitted_conflicts}
    start = start.with_parameters(penalties=Penalties(**defaults))

    @lru_cache(maxsize=1)  # Most steps leave the vectors as they are.
    def matches(layer: int, transform: Transform, discount: DiscountCurve | None) -> Array:
        head = replace(start, transform=transform).with_parameters(discount=discount).head()
        vectors = head(states[:, layers.index(layer), None], batch.log_frequency)
        texts = MatchedTexts(vectors, batch.weights, batch.unknown, batch.tokens_per_use)
        with_alpha: Array = best_matches(texts, pairs.rows)[0]
        return with_alpha

    weights = lru_cache(maxsize=1)(pairs.weights)

    def scores(fit: Fit) -> Array:
        settings = fit.parameters
        best = matches(settings.layers[0], fit.transform, settings.discount)
        penalties = settings.penalties or Penalties()
        f1: Array = penalties.scores(best, weights(settings.weighting), pairs.evidence)[2]
        return f1

    last = start.with_parameters(layers=layers[-1:])
    selection = ForwardSelection(_folded_by_language(examples), pearson, scores(last))

    def offer(name: str, candidates: Mapping[Fit, str]) -> Fit | None:
        selection.settle()
        return selection.offer(name, {f: scores(f) for f in candidates}, candidates.__getitem__)

    def with_terms(fit: Fit, terms: Sequence[str]) -> Fit:
        def scores_with(penalties: Penalties) -> Array:
            return scores(fit.with_parameters(penalties=penalties))

        kept = fit.parameters.penalties or Penalties()
        return fit.with_parameters(
            penalties=add_terms(selection, task.search, scores_with, kept, terms)
        )

    # Standardising is not optional: it gives every model's errors the scale that penalties are on.
    transform = standardiser(states, batch.weights > 0)
    by_layer = [
        replace(start, transform=transform.of_layers([n])).with_parameters(layers=(layer,))
        for n, layer in enumerate(layers)
    ]
    fit = by_layer[-1]
    selection.impose("standardise", scores(fit), f"layer {layers[-1]}")
    if len(layers) > 1:
        names = {fit: f"layer {fit.parameters.layers[0]}" for fit in by_layer}
        fit = offer("choose the layer", names) or fit
    fit = with_terms(fit, ["power", "length", "shared", *fitted_conflicts])

    def weighted(point: Point) -> Fit:
        weighting = Weighting(10 ** point[0], point[1], 0.0, point[2], per_word=True)
        return fit.with_parameters(weighting=weighting)

    visited = selection.explore(task.search, lambda point: scores(weighted(point)), _WEIGHT_BOUNDS)
    candidates = [*map(weighted, visited), fit.with_parameters(weighting=SURPRISAL)]
    fit = offer("weight by frequency", dict.fromkeys(candidates, "")) or fit
    slopes = {fit.with_parameters(discount=token_discount(m)): f"m = {m}" for m in _SLOPES}
    fit = offer("discount", slopes) or fit
    fit = with_terms(fit, ["name", "rare", "power"])
    return fit.with_record(steps=tuple(selection.steps))


def add_terms(
    selection: ForwardSelection,
    search: BayesianSearch,
    scores: Callable[[Penalties], Array],
    penalties: Penalties,
    terms: Sequence[str],
) -> Penalties:
    """Search for each of `terms` in turn, and add it to `penalties` if it gains."""
    for term in terms:

        def changed(point: Point, term: str = term, kept: Penalties = penalties) -> Penalties:
            values: dict[str, Any] = {term: round(point[0], 2)}
            return replace(kept, **values)

        name, bounds = _TERMS[term]
        visited = selection.explore(search, lambda point: scores(changed(point)), [bounds])
        selection.settle()
        if best := selection.offer(name, visited, lambda point: f"{point[0]:.2f}", _MARGIN):
            penalties = changed(best)
    return penalties


def _folded_by_language(examples: Examples) -> Examples:
    """With three languages or more, each step is judged on a language that had no say in it."""
    languages, folds = np.unique(examples.language_keys, return_inverse=True)
    return replace(examples, folds=folds) if len(languages) >= 3 else examples
