"""A fit's cosines for word pairs, kept on disk for each data set."""

from dataclasses import replace

import numpy as np

from evaluation.cached import remembered
from hf_cosdisc import CosDisc
from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.training.search import cosines_of


def without_languages(fit: Fit) -> Fit:
    return replace(fit.with_parameters(discounts={}, calibrations={}), allow_mismatch=True)


def readable(model: CosDisc, pairs: LabelledPairs) -> LabelledPairs:
    """Without the pairs whose target is not in the model's vocabulary."""
    bad = {use % len(pairs) for use in model.preprocessor.batch(pairs.uses).problems}
    return pairs.subset([row not in bad for row in range(len(pairs))])


def cosines(model: CosDisc, pairs: LabelledPairs) -> dict[str, np.ndarray]:
    """The pairs' "fitted" cosines, and for a fit without an adapter their "plain" ones too."""
    fit = without_languages(model.fit).with_parameters(discount=None, calibration=None)

    def compute() -> dict[str, np.ndarray]:
        layers = [*fit.parameters.layers, *([] if fit.adapter else [model.backbone.network.depth])]
        states = model.pipeline.states(model.preprocessor.batch(pairs.uses), layers).cpu()
        fitted = {"fitted": cosines_of(fit.transform(states[:, : len(fit.parameters.layers)]))}
        return fitted if fit.adapter else fitted | {"plain": cosines_of(states[:, -1])}

    return remembered((fit.hub_model, fit.digest, model.backbone.dtype, pairs.uses), compute)
