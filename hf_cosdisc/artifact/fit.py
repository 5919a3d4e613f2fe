"""A fit in memory."""

import hashlib
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hf_cosdisc.artifact.config import BaseModelRecord, Level, Method, Parameters, Record
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.fingerprint import Fingerprint
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.lexicon import Lexicon
from hf_cosdisc.hub import HUB_ID


@dataclass(frozen=True, eq=False)
class Fit:
    """What was learned for one model at one level."""

    level: Level
    method: Method
    base_model: BaseModelRecord
    parameters: Parameters
    transform: Transform = field(default_factory=Transform)
    lexicon: Lexicon = field(default_factory=Lexicon)
    record: Record = field(default_factory=Record)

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
        tables = {code: table.origin.name for code, table in lexicon.tables.items()}
        own = sorted(item for item in tables.items() if not item[1].startswith("wordfreq"))
        stop = sorted((code, sorted(words)) for code, words in lexicon.stop_words.items() if words)
        parameters = self.parameters.model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256(repr((self.level, parameters, own, stop)).encode())
        for tensor in self.transform.tensors.values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:10]

    def with_parameters(self, **changes: Any) -> "Fit":
        return replace(self, parameters=self.parameters.model_copy(update=changes))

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

    def check_shape(self, depth: int, width: int, token_types: int) -> None:
        """Raise InputError unless the fit can run on a model of this shape."""
        widths = {t.shape[-1] for t in (self.transform.mean,) if t is not None}
        widths |= {t.shape[0] for t in (self.transform.basis,) if t is not None}
        layer, token_type = max(self.parameters.layers), self.parameters.token_type
        if layer > depth or widths - {width} or token_type >= token_types:
            raise InputError(
                f"The fit needs layer {layer}, width {max(widths or {width})} and token type "
                f"{token_type}; the model has {depth} layers, width {width} and {token_types} "
                "token types."
            )


def record_of(backbone: Backbone) -> BaseModelRecord:
    source = backbone.source
    return BaseModelRecord(
        name=source.name, revision=source.revision, fingerprint=backbone.fingerprint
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
