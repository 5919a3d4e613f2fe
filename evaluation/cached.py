"""Models that keep their hidden states on disk, so that a benchmark reruns quickly."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from hf_cosdisc import Comparison, CosDisc
from hf_cosdisc.encoder.cache import default_cache
from hf_cosdisc.encoder.states import DistributedEncoder
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.languages import calibrations_for
from hf_cosdisc.fits.pipeline import compare_vectors
from hf_cosdisc.inputs.batch import for_alpha
from hf_cosdisc.inputs.targets import Use


def remembered(key: object, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Arrays that take long to compute. `key` is all that they depend on."""
    file = default_cache() / "results" / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.npz"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, **compute())
    return dict(np.load(file))


def cached(model: CosDisc, fit: Fit | None = None) -> CosDisc:
    return CosDisc(model.backbone.distributed(cache=True), fit or model.fit)


class _EveryLayer(DistributedEncoder):
    def pooled(self, batch, layers, batch_size=None):
        return super().pooled(batch, self.network.layers, batch_size)[:, list(layers)]


def sharing_layers(model: CosDisc) -> CosDisc:
    """As `cached`, but one forward pass serves all of a model's fits that have no adapter."""
    backbone = model.backbone.distributed(cache=True)
    backbone.encoder = _EveryLayer(backbone.network, default_cache())
    return CosDisc(backbone, model.fit)


def every_layer(model: CosDisc, fit: Fit, uses: list[Use]) -> torch.Tensor:
    """(uses, layers, width) pooled states, as `fit` reads the uses."""
    backbone = model.backbone.distributed(cache=True)
    reader = backbone.encoder_with(fit.adapter)
    return reader.pooled(fit.level_on(backbone).batch(uses), backbone.network.layers)


def compared(model: CosDisc, fit: Fit, uses: list[Use]) -> Comparison:
    """The first half of the uses against the second, under any word-level fit of the model."""
    states = every_layer(model, fit, uses)[:, list(fit.parameters.layers)]
    frequencies = fit.lexicon.look_up([(use.target, use.language) for use in uses])
    vectors = fit.head()(states, *for_alpha(frequencies))
    verdicts = calibrations_for(model.backbone, fit, uses[: len(uses) // 2], uses[len(uses) // 2 :])
    return replace(compare_vectors(vectors, frequencies), calibrations=verdicts)
