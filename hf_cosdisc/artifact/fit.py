"""A fit in memory."""

import hashlib
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hf_cosdisc.artifact.config import BaseModelRecord, Method, Record
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.fingerprint import Fingerprint
from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.formula.head import Head
from hf_cosdisc.formula.parameters import Parameters
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.lexicon import Lexicon, Tables
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.io.hub import HUB_ID
from hf_cosdisc.levels import LEVELS, LevelName
from hf_cosdisc.levels.base import Level


@dataclass(frozen=True, eq=False)
class Fit:
    """What was learned for one model at one level."""

    level: LevelName
    method: Method
    base_model: BaseModelRecord
    parameters: Parameters
    transform: Transform = field(default_factory=Transform)
    lexicon: Lexicon = field(default_factory=Lexicon)
    record: Record = field(default_factory=Record)

    @classmethod
    def plain(cls, backbone: Backbone, level: LevelName, layer: int | None = None) -> "Fit":
        """Every correction off: cosine on one raw layer, the last by default."""
        check_choice("level", level, LEVELS)
        depth, source = backbone.network.depth, backbone.source
        layer = depth if layer is None else layer
        check_choice("layer", layer, range(depth + 1))
        pooling = backbone.pooling() if level == "sentence" else "mean"
        model = BaseModelRecord(
            name=source.name, revision=source.revision, fingerprint=backbone.fingerprint
        )
        return cls(level, "plain", model, Parameters(layers=(layer,), pooling=pooling))

    def level_on(self, backbone: Backbone) -> Level:
        """What turns texts into a Batch for this fit, with the model's default prompt."""
        own, kind = backbone.settings, LEVELS[self.level]
        return kind(backbone.splitter, self.parameters, self.lexicon, own.prompt, own.pools_prompt)

    def head(self) -> Head:
        return Head(self.transform, self.parameters.discount, LEVELS[self.level].most_alpha)

    def uncorrected(self, backbone: Backbone, level: LevelName | None = None) -> "Fit":
        """Plain cosine on the last layer, with this fit's frequencies, pooling and token type."""
        own, last = self.parameters, (backbone.network.depth,)
        raw = Parameters(layers=last, token_type=own.token_type, pooling=own.pooling)
        return replace(self, level=level or self.level, parameters=raw, transform=Transform())

    @property
    def name(self) -> str:
        return f"{self.level}-{self.method}"

    @property
    def hub_model(self) -> str | None:
        """The base model's Hub id. A local path is never shown to others."""
        name = self.base_model.name
        return name if HUB_ID.fullmatch(name) else None

    @cached_property
    def digest(self) -> str:
        """A hash of everything but the model that a score depends on."""
        lexicon = self.lexicon
        own = sorted((code, table.origin.name) for code, table in lexicon.counted.items())
        stop = sorted((code, sorted(words)) for code, words in lexicon.stop_words.items() if words)
        parameters = self.parameters.model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256(repr((self.level, parameters, own, stop)).encode())
        for tensor in self.transform.tensors.values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:10]

    def with_parameters(self, **changes: Any) -> "Fit":
        return replace(self, parameters=self.parameters.model_copy(update=changes))

    def with_frequencies(self, frequencies: Tables, language: Languages = None) -> "Fit":
        return replace(self, lexicon=self.lexicon.with_frequencies(frequencies, language))

    def with_record(self, **changes: Any) -> "Fit":
        return replace(self, record=self.record.model_copy(update=changes))

    def named(self, name: str, revision: str | None = None) -> "Fit":
        """This fit, with its model to be found under another name, or under none."""
        record = self.base_model.model_copy(update={"name": name, "revision": revision})
        return replace(self, base_model=record)

    def check_model(self, name: str, fingerprint: Fingerprint) -> None:
        """Raise InputError unless the model is the one that this fit was made for."""
        own = self.base_model.fingerprint
        if not own.matches(fingerprint):
            part = "weights" if own.vocabulary == fingerprint.vocabulary else "vocabulary"
            raise InputError(
                f"This fit is for another model: it is for {self.hub_model or 'a local one'}, "
                f"and the fingerprint of {name or 'this model'} differs in the {part}. "
                f"Fit this one ({fit_command(name, self.level)}), or pass allow_mismatch=True."
            )

    def check_shape(self, backbone: Backbone) -> None:
        """Raise InputError unless the fit can run on a model of this shape."""
        network = backbone.network
        depth, width, token_types = network.depth, network.width, network.token_types
        widths = {t.shape[-1] for t in (self.transform.mean,) if t is not None}
        widths |= {t.shape[0] for t in (self.transform.basis,) if t is not None}
        layer, token_type = max(self.parameters.layers), self.parameters.token_type
        if layer > depth or widths - {width} or token_type >= token_types:
            raise InputError(
                f"The fit needs layer {layer}, width {max(widths or {width})} and token type "
                f"{token_type}; the model has {depth} layers, width {width} and {token_types} "
                "token types."
            )


def fit_command(model: str, level: str | None, method: str | None = None) -> str:
    """The command that makes the missing fit: from plain texts, unless a method needs labels."""
    data = "--corpus TEXTS.txt"
    if method in ("calibrated", "paper"):
        data = f"--method {method} --train PAIRS.csv"
    model = shlex.quote(model or "MODEL")
    return f"cosdisc fit --model {model} --level {level or 'word'} {data} --output my-fit"


class NoFit(InputError):
    """A model has no fit of the kind asked for."""

    @classmethod
    def of(
        cls, name: str, level: str | None, method: str | None, has: Iterable[str], model: str
    ) -> "NoFit":
        kind = " ".join(filter(None, [level and f"{level}-level", method, "fit"]))
        others = f" (it has {listed})" if (listed := ", ".join(has)) else ""
        labelled = (
            "" if method else "\nWith labelled pairs, give --train PAIRS.csv in place of --corpus."
        )
        return cls(
            f"{name or 'This model'} has no {kind}{others}. "
            f"Make one: {fit_command(model, level, method)}{labelled}"
        )
