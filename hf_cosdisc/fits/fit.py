"""A fit in memory: its model, its parameters, the record of how it was made, and its signature."""

import hashlib
import logging
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from hf_cosdisc import __version__
from hf_cosdisc.encoder.backbone import Backbone, LoadedModel
from hf_cosdisc.encoder.weights import Adapter, Fingerprint, weights_digest
from hf_cosdisc.errors import InputError, LeftOut, check_choice
from hf_cosdisc.formula.calibration import Calibration
from hf_cosdisc.formula.discount import Head
from hf_cosdisc.formula.parameters import Frozen, Parameters, language_key
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.lexicon import Lexicon, Tables
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.inputs.levels import LEVELS, Level, LevelName
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.hub import HUB_ID

if TYPE_CHECKING:
    from hf_cosdisc.data.pairs import LabelledPairs

logger = logging.getLogger(__name__)

# The algorithms that make a fit.
Algorithm = Literal["calibrated", "tuned", "unlabelled", "paper"]
# What users ask for, and what a saved fit is called.
Method = Literal["calibrated", "tuned", "semcor", "unlabelled", "paper", "reranking", "plain"]
# The algorithm behind each method. Where a folder has several fits, the earlier is preferred.
METHODS: dict[Method, Algorithm | None] = {
    "calibrated": "calibrated",
    "tuned": "tuned",
    "semcor": "tuned",  # Named for its data set, since its model ships another tuned fit.
    "unlabelled": "unlabelled",
    "paper": "paper",
    "reranking": "unlabelled",  # Named for its product, the Reranker.
    "plain": None,  # Every correction is off.
}

# Calibrating removes this note from saved fits, so its wording must stay.
NOT_CALIBRATED = "It was made without labels, so it gives scores but no verdict or probability."


class BaseModelRecord(Frozen):
    """The fit's model. `name` is a Hub id, an absolute path, or "" for a model with neither."""

    name: str
    revision: Annotated[str, Field(pattern=r"^[\w./-]+$")] | None = None
    fingerprint: Fingerprint


class TrainingSet(Frozen):
    """A data set that the fit was made on."""

    name: str
    rows: int
    licence: str = ""


class Step(Frozen):
    """One thing that the fit tried, and its measures on held-out training data."""

    name: str
    kept: bool
    detail: str = ""
    measures: dict[str, float] = Field(default_factory=dict)


class Result(Frozen):
    """The measures of the fit, or of a baseline, on one data set."""

    data: str
    rows: int
    system: str
    measures: dict[str, float]
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)


class Omission(Frozen):
    """How much of a data set was left out for one reason. Which rows or files stays private."""

    data: str
    reason: str
    count: int


class Record(Frozen):
    """How the fit was made, as its card reports it. No score depends on it."""

    data: tuple[TrainingSet, ...] = ()
    seed: int | None = None
    steps: tuple[Step, ...] = ()
    results: tuple[Result, ...] = ()
    notes: tuple[str, ...] = ()
    left_out: tuple[Omission, ...] = ()


@dataclass(frozen=True, eq=False)
class Fit:
    """What was learned for one model at one level.

    Attributes:
        languages: Those that it was fitted on.
        reference: For an automatic fit, the name of its recipe and its reference text.
        reads_default_prompt: Whether texts get the model's default prompt.
        allow_mismatch: Turns the language checks off. It is not saved.
    """

    level: LevelName
    method: Method
    base_model: BaseModelRecord
    parameters: Parameters
    transform: Transform = field(default_factory=Transform)
    lexicon: Lexicon = field(default_factory=Lexicon)
    record: Record = field(default_factory=Record)
    languages: tuple[str, ...] = ("en",)
    reference: str = ""
    reads_default_prompt: bool = True
    allow_mismatch: bool = False
    adapter: Adapter | None = None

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

    def for_fitting(self, backbone: Backbone) -> "Fit":
        """This plain fit as fitting starts from it, with echo for a decoder at level "word"."""
        return self.with_parameters(echo=self.level == "word" and backbone.network.is_causal)

    def level_on(self, backbone: Backbone) -> Level:
        """The preprocessor, which turns texts into a Batch, with this fit's prompt."""
        settings, prompt = backbone.settings, self.parameters.prompt
        if prompt is None:
            prompt = settings.prompt if self.reads_default_prompt else ""
        level = LEVELS[self.level]
        return level(
            backbone.tokenizer, self.parameters, self.lexicon, prompt, settings.pools_prompt
        )

    def head(self, backbone: Backbone | None = None) -> Head:
        """The formula with this fit's numbers. A `backbone` adds its modules after the pooling."""
        parameters, max_alpha = self.parameters, LEVELS[self.level].max_alpha
        dense = backbone.dense if backbone and self.level == "sentence" else None
        return Head(self.transform, parameters.discount, parameters.discounts, max_alpha, dense)

    def calibration_for(self, first: str, second: str) -> Calibration | None:
        """The threshold for a pair in these two languages, if the fit is calibrated for it."""
        general = self.parameters.calibration if {first, second} <= set(self.languages) else None
        return self.parameters.calibrations.get(language_key(first, second), general)

    @property
    def known_languages(self) -> set[str]:
        """The languages that it was fitted on or is calibrated for."""
        calibrated = (code for key in self.parameters.calibrations for code in key.split("-"))
        return {*self.languages, *calibrated}

    def uncorrected(self, backbone: Backbone, level: LevelName | None = None) -> "Fit":
        """Plain cosine on the last layer, with this fit's frequencies, pooling and inputs."""
        raw = Parameters(
            layers=(backbone.network.depth,),
            token_type=self.parameters.token_type,
            pooling=self.parameters.pooling,
            prompt=self.parameters.prompt,
        )
        return replace(
            self, level=level or self.level, parameters=raw, transform=Transform(), adapter=None
        )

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
        tables = sorted((code, table.origin.name) for code, table in lexicon.counted.items())
        stop = sorted((code, sorted(words)) for code, words in lexicon.stop_words.items() if words)
        parameters = self.parameters.model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256(repr((self.level, parameters, tables, stop)).encode())
        for tensor in self.transform.tensors.values():
            # Machines round an automatic fit's tensors differently, so its recipe is hashed.
            digest.update(self.reference.encode() or tensor.cpu().numpy().tobytes())
        if self.adapter:
            digest.update(self.adapter.digest)
        return digest.hexdigest()[:10]

    def with_parameters(self, **changes: Any) -> "Fit":
        return replace(self, parameters=self.parameters.replace(**changes))

    def with_frequencies(self, frequencies: Tables, language: Languages = None) -> "Fit":
        return replace(self, lexicon=self.lexicon.with_frequencies(frequencies, language))

    def with_prompt(self, backbone: Backbone, prompt: str | None, name: str | None) -> "Fit":
        """This fit with another prompt. That moves all scores, so its thresholds are dropped."""
        chosen = backbone.settings.prompt_for(prompt, name)
        if chosen is None or chosen == self.level_on(backbone).prompt:
            return self
        return self.with_parameters(prompt=chosen, calibration=None, calibrations={})

    def with_record(self, **changes: Any) -> "Fit":
        return replace(self, record=self.record.replace(**changes))

    def with_left_out(self, data: str, left_out: LeftOut) -> "Fit":
        """This fit, with the counts of what was left out of a data set added to its record."""
        added = [Omission(data=data, reason=r, count=len(items)) for r, items in left_out.items()]
        return self.with_record(left_out=tuple(dict.fromkeys([*self.record.left_out, *added])))

    def with_calibrations(
        self, calibrations: Mapping[str, Calibration], pairs: "LabelledPairs"
    ) -> "Fit":
        """This fit with thresholds, by language, that were fitted on `pairs`."""
        fit = self.with_parameters(calibrations={**self.parameters.calibrations, **calibrations})
        if len(fit.languages) == 1 and fit.languages[0] in fit.parameters.calibrations:
            fit = fit.with_parameters(calibration=None)  # The general threshold is no longer read.
        if fit.method in ("plain", "unlabelled"):
            fit = replace(fit, method="calibrated")
        name = f"{pairs.name}, for the threshold"
        data = *fit.record.data, TrainingSet(name=name, rows=len(pairs), licence=pairs.licence)
        notes = tuple(note for note in fit.record.notes if note != NOT_CALIBRATED)
        # The results on record were measured under the earlier thresholds.
        fit = fit.with_record(data=data, notes=notes, results=())
        return fit.with_left_out(pairs.name, pairs.left_out)

    def named(self, name: str, revision: str | None = None) -> "Fit":
        """This fit, with its model to be found under another name, or under none."""
        record = self.base_model.model_copy(update={"name": name, "revision": revision})
        return replace(self, base_model=record)

    def named_after(self, backbone: LoadedModel) -> "Fit":
        """This fit, with its model to be found where `backbone`'s weights are, if anywhere."""
        return self.named(backbone.origin.name, backbone.origin.revision)

    def attachable_to(self, backbone: Backbone) -> "Fit":
        """This fit as it applies inside a SentenceTransformer, which keeps its own pooling."""
        if self.level == "tokens":
            raise InputError('Level "tokens" has no single vector. Use the evaluate metric for it.')
        if self.level == "word":
            return self
        if self.parameters.layers != (backbone.network.depth,):
            raise InputError("At level sentence, attach takes a fit of the last layer only.")
        pooling = backbone.pooling()
        if pooling == self.parameters.pooling:
            return self
        logger.warning(
            "The fit is for %s pooling, and this model keeps its own %s pooling. The fit's weights "
            "and whitening do not carry over; %s. For more, fit this model: %s",
            self.parameters.pooling,
            pooling,
            "its α does" if self.parameters.discount else "the vectors are only normalised",
            fit_command(backbone.source.name, "sentence"),
        )
        fit = replace(self, transform=Transform()).with_record(steps=(), results=())
        return fit.with_parameters(
            pooling=pooling, weighting=None, calibration=None, calibrations={}
        )

    def check_model(self, name: str, fingerprint: Fingerprint) -> None:
        """Raise InputError unless the model is the one that this fit was made for."""
        expected = self.base_model.fingerprint
        if not expected.matches(fingerprint):
            part = "weights" if expected.vocabulary == fingerprint.vocabulary else "vocabulary"
            raise InputError(
                f"This fit is for another model: it is for {self.hub_model or 'a local one'}, "
                f"and the fingerprint of {name or 'this model'} differs in the {part}. "
                f"Fit this one ({fit_command(name, self.level)}), or pass allow_mismatch=True."
            )

    def check_shape(self, backbone: Backbone) -> None:
        """Raise InputError unless the fit can run on a model of this shape."""
        network = backbone.network
        depth, width, token_types = network.depth, network.width, network.token_types
        widths = set()
        if self.transform.mean is not None:
            widths.add(self.transform.mean.shape[-1])
        if self.transform.basis is not None:
            widths.add(len(self.transform.basis))
        layer, token_type = max(self.parameters.layers), self.parameters.token_type
        if layer > depth or widths - set(network.widths) or token_type >= token_types:
            raise InputError(
                f"The fit needs layer {layer}, width {max(widths or {width})} and token type "
                f"{token_type}; the model has {depth} layers, width {width} and {token_types} "
                "token types."
            )
        if self.level == "sentence" and backbone.settings.is_composite and widths:
            raise InputError(
                "This fit whitens a pooled vector, which does not suit a model with a Dense or "
                "Router module. Leave it out to get the model's own fit."
            )


def fit_command(model: str, level: LevelName, method: Method | None = None) -> str:
    """The command that makes the missing fit: from plain texts, unless a method needs labels."""
    if method == "reranking":
        return f'Reranker({model or "MODEL"!r}).save_pretrained("my-reranker")'
    if method == "semcor":
        data = "--method tuned --train semcor3.0.tar.gz"
    elif method and METHODS[method] not in ("unlabelled", None):
        data = f"--method {method} --train PAIRS.csv"
    else:
        data = "--corpus TEXTS.txt"
    model = shlex.quote(model or "MODEL")
    return f"cosdisc fit --model {model} --level {level} {data} --output my-fit"


def signature(backbone: LoadedModel, fit: Fit, prompt: str) -> str:
    """One line with all that a score depends on."""
    lexicon, expected, actual = fit.lexicon, fit.base_model.fingerprint, backbone.fingerprint
    languages = dict.fromkeys(lexicon.side_languages)
    tables = dict.fromkeys(lexicon.table(code).origin.name for code in languages)
    dense = backbone.dense if fit.level == "sentence" or fit.parameters.reranking else None
    # A copy in a lower precision goes by the name of the weights that the fit was made for.
    weights = (expected if expected.all_weights else actual).label
    prompt_digest = hashlib.sha256(f"{backbone.settings.pools_prompt}{prompt}".encode()).hexdigest()
    fields = {
        "cosdisc": __version__,
        "model": fit.hub_model or "local",
        "weights": weights if expected.matches(actual) else f"other-{actual.label}",
        "level": fit.level,
        "method": fit.method,
        "fit": fit.digest,
        "language": ",".join(languages),
        "frequencies": ",".join(tables),
        "length": backbone.max_length,
        "prompt": prompt and prompt_digest[:8],
        "dense": dense and weights_digest(dense).hex()[:8],
        "dtype": str(backbone.dtype).removeprefix("torch."),
    }
    return "|".join(f"{key}:{value}" for key, value in fields.items() if value)
