"""Level `sentence`, method `calibrated`."""

from dataclasses import replace
from functools import partial

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.formula.statistics import Array, spearman
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.formula.weighting import Weighting
from hf_cosdisc.training.bayesian import Point
from hf_cosdisc.training.examples import cosines_of
from hf_cosdisc.training.ladder import Ladder
from hf_cosdisc.training.task import Task
from hf_cosdisc.unlabelled.texts import Texts

# log10 of the smoothing, then the weights of punctuation and of special tokens.
_WEIGHT_BOUNDS = [(-4.5, -0.5), (0.0, 1.0), (0.0, 1.0)]
# Whitening ties the vectors to the training texts' domain, so a small gain there is not enough.
_WHITENING_MARGIN = 0.01


def _weighting_at(point: Point, per_word: bool) -> Weighting:
    return Weighting(10 ** point[0], point[1], point[2], per_word=per_word)


def fit_calibrated_sentences(task: Task) -> Fit:
    texts, fit = Texts.read(task.backbone, task.fit, task.examples.uses), task.fit

    def cosines(weighting: Weighting | None, strength: float | None = None) -> Array:
        pooled = texts.pooled(weighting)
        transform = Transform() if strength is None else texts.whitener(pooled, strength)
        return cosines_of(replace(fit, transform=transform).head(task.backbone).transformed(pooled))

    def explored(per_word: bool) -> dict[Weighting, Array]:
        weights = partial(_weighting_at, per_word=per_word)
        visited = ladder.explore(task.search, lambda at: cosines(weights(at)), _WEIGHT_BOUNDS)
        return {weights(at): scores for at, scores in visited.items()}

    ladder, weighting = Ladder(task.examples, spearman, cosines(None)), None
    if fit.parameters.pooling in ("cls", "lasttoken"):
        ladder.skip("weight by frequency", "the model pools a single piece")
    else:
        weighting = ladder.offer("weight by frequency", explored(False) | explored(True), errors=1)
    if task.backbone.settings.is_composite:
        ladder.skip("whiten", "the model has modules of its own after pooling")
        return fit.with_parameters(weighting=weighting).with_record(steps=tuple(ladder.steps))
    # The best weights differ once the vectors are whitened, so they are searched again.
    visited = ladder.explore(
        task.search,
        lambda at: cosines(weighting and _weighting_at(at[1:], weighting.per_word), at[0]),
        [(0.0, 1.0), *(_WEIGHT_BOUNDS if weighting else [])],
    )
    point = ladder.offer(
        "whiten", visited, lambda at: f"strength {at[0]:.2f}", _WHITENING_MARGIN, 2
    )
    if point:
        weighting = weighting and _weighting_at(point[1:], weighting.per_word)
        fit = replace(fit, transform=texts.whitener(texts.pooled(weighting), point[0]))
    return fit.with_parameters(weighting=weighting).with_record(steps=tuple(ladder.steps))
