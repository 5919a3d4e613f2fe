"""From the metric's options to a model."""

from dataclasses import dataclass, field, replace
from typing import Any

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.resolving import Wanted, backbone_of
from hf_cosdisc.artifact.usage import Usage
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.loading import Loading
from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.formula.weighting import SURPRISAL
from hf_cosdisc.integrations.generation.options import MetricOptions
from hf_cosdisc.integrations.generation.scorer import Scorer
from hf_cosdisc.model import CosDisc, load
from hf_cosdisc.unlabelled.reference import reference_fit

_CHOOSE_THE_MODEL = ("language", "layer", "device", "idf")


@dataclass(frozen=True, eq=False)
class Scorers:
    """The scorers that one metric's calls have needed. Each base model loads once."""

    _scorers: dict[object, Scorer] = field(default_factory=dict)
    _backbones: dict[object, Any] = field(default_factory=dict)

    def get(self, options: MetricOptions) -> Scorer:
        key = options.get("model"), *(repr(options.get(name)) for name in _CHOOSE_THE_MODEL)
        if key not in self._scorers:
            model = _loaded(options, self._backbones)
            fit = _at_layer(model.backbone, model.fit, options.get("layer"))
            fit = _with_idf(fit) if options.get("idf") else fit
            self._scorers[key] = Scorer(CosDisc(model.backbone, fit))
        return self._scorers[key]


def _loaded(given: MetricOptions, backbones: dict[object, Any]) -> CosDisc:
    model, wanted = given.get("model"), Wanted(given.get("level"), given.get("method"), "tokens")
    options = Loading(
        given.get("model_revision"),
        given.get("token"),
        given.get("device"),
        given.get("dtype"),
        trust_remote_code=given.get("trust_remote_code", False),
        loaded=backbones,
    )
    usage = Usage(
        given.get("frequencies"),
        given.get("language"),
        given.get("prompt"),
        given.get("prompt_name"),
        given.get("allow_mismatch", False),
    )
    if not isinstance(model, CosDisc) or wanted.method == "plain":
        return load(model, wanted, options, usage)
    if not wanted.accepts(model.level, model.method):
        raise InputError(f"The model given is a loaded {model.fit.name} fit, and no other.")
    return CosDisc(backbone_of(model, options), usage.applied(model.backbone, model.fit))


def _at_layer(backbone: Backbone, fit: Fit, layer: int | None) -> Fit:
    if layer is None or fit.parameters.layers == (layer,):
        return fit
    check_choice("layer", layer, backbone.network.layers)
    if fit.method != "plain":
        if fit.level != "tokens":
            raise InputError(f'A {fit.name} fit has its own layers. Give method="plain" too.')
        # The weights and α hold on any layer. The transform does not.
        there = reference_fit(backbone, "tokens", fit.lexicon.side_languages, layer)
        fit = replace(fit, transform=there.transform, reference=there.reference)
    return fit.with_parameters(layers=(layer,), verdict=None, verdicts={})


def _with_idf(fit: Fit) -> Fit:
    if fit.level != "tokens":
        raise InputError('idf needs level "tokens".')
    return fit.with_parameters(weighting=SURPRISAL, verdict=None, verdicts={})
