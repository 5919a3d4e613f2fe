"""Method `calibrated`, at levels `word` and `sentence`: each correction is kept if it helps."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.fits.unlabelled import TokenStates
from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.statistics import Array, spearman
from hf_cosdisc.formula.transform import Transform, contrasts, scatter, standardiser
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.training.search import BayesianSearch, Examples, ForwardSelection, Point, cosines_of
from hf_cosdisc.training.thresholds import PAIRS_FOR_STEPS, with_calibration, word_selection

Layers = tuple[int, ...]
_PAIRS_FOR_DIRECTIONS = 500
# log10 of the smoothing, then the weights of punctuation and of special tokens.
_WEIGHT_BOUNDS = [(-4.5, -0.5), (0.0, 1.0), (0.0, 1.0)]
# Whitening ties the vectors to the training texts' domain, so a small gain there is not enough.
_WHITENING_MARGIN = 0.01


@dataclass(frozen=True)
class Task:
    """What a recipe is given. `fit` has every correction off, and the recipe turns some on.

    `frequencies` are those of the examples' uses.
    """

    backbone: Backbone
    fit: Fit
    examples: Examples
    frequencies: Frequencies
    search: BayesianSearch
    objective: str = "accuracy"
    layers: tuple[int, ...] = ()  # At level "tokens", the only ones to try.

    def states(self, fit: Fit) -> Tensor:
        """The uses' pooled (uses, layers, width) states on every layer, as `fit` reads them."""
        pipeline = Pipeline(self.backbone, fit)
        batch = pipeline.preprocessor.batch(self.examples.uses)
        return pipeline.states(batch, self.backbone.network.layers)

    def plain_cosines(self, states: Tensor) -> Array:
        """The baseline, from the last layer of the task's `states`. It reads without an echo."""
        if self.fit.parameters.echo:
            states = self.states(self.fit.uncorrected(self.backbone))
        return cosines_of(states[:, -1])


def fit_calibrated_words(task: Task) -> Fit:
    """Try standardising, other layers and rescaled directions in turn, then fit α."""
    examples, states = task.examples, task.states(task.fit)
    selection = word_selection(examples, task.frequencies, task.plain_cosines(states))
    if task.fit.parameters.echo:
        selection.impose("read the text twice", cosines_of(states[:, -1]))
    transform = Transform()
    layers: Layers = (task.backbone.network.depth,)
    if len(examples) < PAIRS_FOR_STEPS:
        selection.skip("all but the threshold", f"they need {PAIRS_FOR_STEPS} pairs")
    else:
        standard = standardiser(states, torch.from_numpy(examples.weights).repeat(2))
        by_layers = _cosines_by_layers(states, standard)
        if selection.offer("standardise", {True: by_layers[layers]}):
            transform = standard
        else:
            by_layers = _cosines_by_layers(states, transform)
        layers = selection.offer("choose layers", by_layers, _layers_text) or layers
        transform = transform.of_layers(layers)
        transform = _offer_directions(selection, transform, transform(states[:, layers]))
    fit = replace(task.fit, transform=transform).with_parameters(layers=layers)
    return with_calibration(fit, selection, task.frequencies)


def _layers_text(layers: Layers) -> str:
    return f"{layers[0]}–{layers[-1]}" if len(layers) > 1 else str(layers[0])


def _cosines_by_layers(states: Tensor, transform: Transform) -> dict[Layers, Array]:
    """The pairs' cosines under the mean of each run of one to four layers.

    A product of two sums is a sum of products, so those between single layers serve every run.
    """
    first_uses, second_uses = states.chunk(2)
    chunks = []
    for a, b in zip(first_uses.split(512), second_uses.split(512), strict=True):
        a, b = transform.standardised(a), transform.standardised(b)
        chunks.append(torch.stack([a @ b.mT, a @ a.mT, b @ b.mT]))
    products = torch.cat(chunks, 1).double()  # (3, pairs, layers, layers)
    cosines = {}
    for length in range(1, 5):
        for start in range(1, states.shape[1] - length + 1):
            end = start + length
            ab, aa, bb = products[:, :, start:end, start:end].sum((-1, -2))
            cosines[tuple(range(start, end))] = (ab / (aa * bb).sqrt().clamp(min=1e-30)).numpy()
    return cosines


def _offer_directions(
    selection: ForwardSelection, transform: Transform, vectors: Tensor
) -> Transform:
    """`transform`, with rescaled directions if they help on folds that they are not fitted on."""
    examples, name = selection.examples, "rescale directions"
    if len(examples) < _PAIRS_FOR_DIRECTIONS:
        selection.skip(name, f"it needs {_PAIRS_FOR_DIRECTIONS} pairs")
        return transform
    first, second = normalize(vectors, dim=-1).chunk(2)
    differences = first - second
    as_same = torch.from_numpy(examples.weights * examples.labels)
    as_different = torch.from_numpy(examples.weights * (1 - examples.labels))
    folds = []
    for _, test in examples.splits():
        scatters = [
            scatter(differences[test], weights[test]) for weights in (as_same, as_different)
        ]
        folds.append((test, torch.stack(scatters)))
    total = torch.stack([scatters for _, scatters in folds]).sum(0)

    candidates: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(len(examples)))
    for test, of_fold in progress("Validating", folds, unit="fold"):
        held_out = vectors[np.tile(test, 2), None]
        for key, directions in contrasts(*(total - of_fold)):
            candidates[key][test] = cosines_of(Transform().rescaled(*directions)(held_out))
    chosen = selection.offer(name, candidates, margin=0.002, errors=1)
    if chosen is None:
        return transform
    return transform.rescaled(*dict(contrasts(*total))[chosen])


def fit_calibrated_sentences(task: Task) -> Fit:
    """Try weighting the tokens by frequency, and then whitening."""
    texts, fit = TokenStates.read(task.backbone, task.fit, task.examples.uses), task.fit

    def cosines(weighting: Weighting | None, strength: float | None = None) -> Array:
        pooled = texts.pooled(weighting)
        transform = Transform() if strength is None else texts.whitener(pooled, strength)
        return cosines_of(replace(fit, transform=transform).head(task.backbone).transformed(pooled))

    def weightings(per_word: bool) -> dict[Weighting, Array]:
        visited = selection.explore(
            task.search, lambda point: cosines(_weighting_at(point, per_word)), _WEIGHT_BOUNDS
        )
        return {_weighting_at(point, per_word): scores for point, scores in visited.items()}

    selection = ForwardSelection(task.examples, spearman, cosines(None))
    weighting = None
    if fit.parameters.pooling in ("cls", "lasttoken"):
        selection.skip("weight by frequency", "the model pools a single token")
    else:
        candidates = weightings(per_word=False) | weightings(per_word=True)
        weighting = selection.offer("weight by frequency", candidates, errors=1)

    # The best weights differ once the vectors are whitened, so they are searched again.
    def whitening_at(point: Point) -> tuple[Weighting | None, float]:
        return weighting and _weighting_at(point[1:], weighting.per_word), point[0]

    if task.backbone.settings.is_composite:
        selection.skip("whiten", "the model has modules of its own after pooling")
    else:
        bounds = [(0.0, 1.0), *(_WEIGHT_BOUNDS if weighting else [])]
        visited = selection.explore(task.search, lambda at: cosines(*whitening_at(at)), bounds)
        point = selection.offer(
            "whiten", visited, lambda at: f"strength {at[0]:.2f}", _WHITENING_MARGIN, errors=2
        )
        if point:
            weighting, strength = whitening_at(point)
            fit = replace(fit, transform=texts.whitener(texts.pooled(weighting), strength))
    return fit.with_parameters(weighting=weighting).with_record(steps=tuple(selection.steps))


def _weighting_at(point: Point, per_word: bool) -> Weighting:
    return Weighting(10 ** point[0], punctuation=point[1], special=point[2], per_word=per_word)
