"""Level `word`, method `calibrated`."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.formula.directions import contrasts, scatter
from hf_cosdisc.formula.statistics import Array, auc, spearman
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.runtime.progress import progress
from hf_cosdisc.training.calibration import Calibration
from hf_cosdisc.training.examples import Examples, cosines_of
from hf_cosdisc.training.ladder import Ladder
from hf_cosdisc.training.task import Task
from hf_cosdisc.training.word_verdicts import PAIRS_FOR_STEPS, with_verdicts

_PAIRS_FOR_DIRECTIONS = 500

Layers = tuple[int, ...]


def fit_calibrated_words(task: Task) -> Fit:
    examples, states = task.examples, task.states()
    last: Layers = (task.backbone.network.depth,)
    calibration = Calibration(examples, task.frequencies.log.reshape(2, -1))
    plain = task.plain_cosines(states)
    ladder = Ladder(examples, spearman if examples.graded else auc, plain, calibration.describe)
    if task.fit.parameters.twice:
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
    ladder: Ladder, examples: Examples, transform: Transform, vectors: Tensor
) -> Transform:
    name = "rescale directions"
    if len(examples) < _PAIRS_FOR_DIRECTIONS:
        ladder.skip(name, f"it needs {_PAIRS_FOR_DIRECTIONS} pairs")
        return transform
    differences = torch.sub(*normalize(vectors, dim=-1).chunk(2))
    weights = torch.from_numpy(examples.weights * np.stack([examples.shares, 1 - examples.shares]))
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
