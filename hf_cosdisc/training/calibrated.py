"""Method `calibrated`, at levels `word` and `sentence`."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.unlabelled import Texts
from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.statistics import Array, auc, spearman
from hf_cosdisc.formula.transform import Transform, contrasts, scatter, standardiser
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.training.examples import Examples, cosines_of
from hf_cosdisc.training.search import BayesianSearch, ForwardSelection, Point
from hf_cosdisc.training.thresholds import PAIRS_FOR_STEPS, DiscountFitter, with_verdicts


@dataclass(frozen=True)
class Task:
    """`fit` has every correction off. A recipe returns it with some turned on.

    `frequencies` are those of the examples' uses.
    """

    backbone: Backbone
    fit: Fit
    examples: Examples
    frequencies: Frequencies
    search: BayesianSearch
    objective: str = "accuracy"

    def states(self, fit: Fit | None = None) -> Tensor:
        """The uses' pooled (uses, layers, width) states, on every layer."""
        batch = (fit or self.fit).level_on(self.backbone).batch(self.examples.uses)
        return self.backbone.encoder.pooled(batch, self.backbone.network.layers)

    def plain_cosines(self, states: Tensor) -> Array:
        """Those of the last layer of `states`, unless the plain model would read otherwise."""
        once = self.fit.uncorrected(self.backbone)
        return cosines_of((self.states(once) if self.fit.parameters.echo else states)[:, -1])


_PAIRS_FOR_DIRECTIONS = 500

Layers = tuple[int, ...]


def fit_calibrated_words(task: Task) -> Fit:
    examples, states = task.examples, task.states()
    last: Layers = (task.backbone.network.depth,)
    calibration = DiscountFitter(examples, task.frequencies.log.reshape(2, -1))
    plain = task.plain_cosines(states)
    ladder = ForwardSelection(
        examples, spearman if examples.graded else auc, plain, calibration.describe
    )
    if task.fit.parameters.echo:
        ladder.impose("read the text twice", cosines_of(states[:, -1]))
    transform, layers = Transform(), last
    if len(examples) < PAIRS_FOR_STEPS:
        ladder.skip("all but the threshold", f"they need {PAIRS_FOR_STEPS} pairs")
    else:
        standard = standardiser(states, torch.from_numpy(examples.weights).repeat(2))
        windows = _window_cosines(states, standard)
        if ladder.offer("standardise", {True: windows[last]}):
            transform = standard
        else:
            windows = _window_cosines(states, transform)
        layers = ladder.offer("choose layers", windows, _named) or last
        transform = transform.of_layers(layers)
        transform = _add_directions(ladder, examples, transform, transform(states[:, layers]))
    fit = replace(task.fit, transform=transform).with_parameters(layers=layers)
    return with_verdicts(fit, ladder, calibration, task.frequencies, plain, True)


def _named(layers: Layers) -> str:
    return f"{layers[0]}–{layers[-1]}" if len(layers) > 1 else str(layers[0])


def _window_cosines(states: Tensor, transform: Transform) -> dict[Layers, Array]:
    """The pairs' cosines under the mean of each run of one to four layers."""
    count, parts = states.shape[1], []
    for sides in zip(*(side.split(512) for side in states.chunk(2)), strict=True):
        a, b = map(transform.standardised, sides)
        parts.append(torch.stack([a @ b.mT, a @ a.mT, b @ b.mT]))
    products, cosines = torch.cat(parts, 1).double(), {}
    for width in range(1, 5):
        for first in range(1, count - width + 1):
            run = slice(first, first + width)
            ab, aa, bb = products[:, :, run, run].sum((-1, -2))
            cosines[tuple(range(count)[run])] = (ab / (aa * bb).sqrt().clamp(min=1e-30)).numpy()
    return cosines


def _add_directions(
    ladder: ForwardSelection, examples: Examples, transform: Transform, vectors: Tensor
) -> Transform:
    name = "rescale directions"
    if len(examples) < _PAIRS_FOR_DIRECTIONS:
        ladder.skip(name, f"it needs {_PAIRS_FOR_DIRECTIONS} pairs")
        return transform
    differences = torch.sub(*normalize(vectors, dim=-1).chunk(2))
    weights = torch.from_numpy(examples.weights * np.stack([examples.labels, 1 - examples.labels]))
    tests = [test for _, test in examples.splits()]
    scatters = [torch.stack([scatter(differences[t], w[t]) for w in weights]) for t in tests]
    total = torch.stack(scatters).sum(0)
    candidates: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(len(examples)))
    for test, own in progress("Validating", list(zip(tests, scatters, strict=True)), unit="fold"):
        held_out = vectors[np.tile(test, 2), None]
        for key, directions in contrasts(*(total - own)):
            candidates[key][test] = cosines_of(Transform().rescaled(*directions)(held_out))
    chosen = ladder.offer(name, candidates, margin=0.002, errors=1)
    return transform.rescaled(*dict(contrasts(*total))[chosen]) if chosen else transform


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

    ladder, weighting = ForwardSelection(task.examples, spearman, cosines(None)), None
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
