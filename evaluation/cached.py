"""Models that keep their hidden states on disk, so that a benchmark reruns quickly."""

from dataclasses import replace

import torch

from hf_cosdisc import Comparison, CosDisc
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.languages import verdicts_for
from hf_cosdisc.encoding.batch import for_alpha
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.levels.comparison import of_vectors


def cached(model: CosDisc, fit: Fit | None = None) -> CosDisc:
    return CosDisc(model.backbone.distributed(cache=True), fit or model.fit)


def every_layer(model: CosDisc, fit: Fit, uses: list[Use]) -> torch.Tensor:
    """(uses, layers, width) pooled states, as `fit` reads the uses."""
    backbone = model.backbone.distributed(cache=True)
    return backbone.reader.pooled(fit.level_on(backbone).batch(uses), backbone.network.layers)


def compared(model: CosDisc, fit: Fit, uses: list[Use]) -> Comparison:
    """The first half of the uses against the second, under any word-level fit of the model."""
    states = every_layer(model, fit, uses)[:, list(fit.parameters.layers)]
    frequencies = fit.lexicon.look_up([(use.target, use.language) for use in uses])
    vectors = fit.head()(states, *for_alpha(frequencies))
    verdicts = verdicts_for(model.backbone, fit, uses[: len(uses) // 2], uses[len(uses) // 2 :])
    return replace(of_vectors(vectors, frequencies), verdicts=verdicts)
