"""`CosDisc`: a base model and a fit for it."""

import copy
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hf_cosdisc import __version__
from hf_cosdisc.artifact.config import LEVELS, Level, Parameters
from hf_cosdisc.artifact.finding import Found, Wanted, find_fit, shipped_by_name, shipped_fit
from hf_cosdisc.artifact.fit import Fit, record_of
from hf_cosdisc.artifact.folder import is_bundle, write_fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.pooling_mode import pooling_mode
from hf_cosdisc.encoding.shared import Reader, SharedReader
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError, RowErrors, check_choice, check_positive
from hf_cosdisc.formula.similarity import dot, dot_pairwise
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.lexicon import Lexicon
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.hub import is_hub_id
from hf_cosdisc.pipeline import pipeline_for
from hf_cosdisc.pipeline.comparison import Comparison


class CosDisc:
    """Frequency-discounted similarity for one model at one level.

    Get one from `from_pretrained`, `plain` or `DiscountTrainer.train`.
    """

    def __init__(self, backbone: Backbone, fit: Fit, allow_mismatch: bool = False) -> None:
        if not allow_mismatch:
            fit.check_model(backbone.source.name, backbone.fingerprint)
        network = backbone.network
        fit.check_shape(network.depth, network.width, network.token_types)
        self.backbone, self.fit, self.pipeline = backbone, fit, pipeline_for(fit)
        self.reader: Reader = backbone

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        level: str | None = None,
        method: str | None = None,
        revision: str | None = None,
        frequencies: Any = None,
        language: Languages = None,
        base_model: Any = None,
        allow_mismatch: bool = False,
        token: str | bool | None = None,
        usual_level: str = "word",
        **loading: Any,
    ) -> "CosDisc":
        """Load a fit from a folder, else one shipped for the model `name`, else from the Hub.

        `level` and `method` choose among several fits; by default, `usual_level` and the best
        method. `frequencies` replaces the fit's table, and `language` its default language.
        `base_model` runs the fit on another copy of its model. `loading` may hold `device`,
        `dtype`, `tokenizer` and `trust_remote_code`.
        `method="plain"` turns every correction off.
        Raises ValueError if the model has no fit, or is not the one that the fit was made for.
        """
        if method == "plain":
            options = {"frequencies": frequencies, "language": language, "token": token}
            model = name if base_model is None else base_model
            return cls.plain(
                model, level=level or usual_level, revision=revision, **options, **loading
            )
        wanted = Wanted(level, method, usual_level)
        found = find_fit(name, wanted, revision, token)
        if found is None:
            backbone = Backbone(name, **loading)
            fit = shipped_fit(str(name), backbone.fingerprint, wanted)
        elif base_model is not None:
            backbone, fit = load_backbone(base_model, token=token, **loading), found.fit
        else:
            exact = revision is not None
            backbone, fit = _base_model_of(found, exact, token=token, **loading), found.fit
        lexicon = fit.lexicon.with_frequencies(frequencies, language)
        if not fit.hub_model:  # The weights may have moved since the fit was saved.
            source = backbone.source
            fit = fit.named(source.name, source.revision) if backbone.is_stored else fit.named("")
        return cls(backbone, replace(fit, lexicon=lexicon), allow_mismatch)

    @classmethod
    def plain(
        cls,
        model: Any,
        *,
        level: str = "word",
        layer: int | None = None,
        frequencies: Any = None,
        language: Languages = None,
        **loading: Any,
    ) -> "CosDisc":
        """Any model with every correction off: cosine on one raw layer, the last by default."""
        check_choice("level", level, LEVELS)
        lexicon = Lexicon().with_frequencies(frequencies, language)
        backbone = load_backbone(model, **loading)
        depth = backbone.network.depth
        check_choice("layer", depth if layer is None else layer, range(depth + 1))
        parameters = Parameters(
            layers=(depth if layer is None else layer,),
            pooling=pooling_mode(backbone) if level == "sentence" else "mean",
        )
        chosen: Any = level
        return cls(backbone, Fit(chosen, "plain", record_of(backbone), parameters, lexicon=lexicon))

    def encode(
        self,
        uses: Any,
        *,
        batch_size: int | None = None,
        language: str | None = None,
        convert_to_tensor: bool = False,
    ) -> Any:
        """(n, d) float32 vectors whose dot products are the scores, in input order.

        At level `word`, a use is "text with a <t>marked</t> word", (text, word) or
        (text, (start, end)). The result is a NumPy array, or a tensor on the model's device.
        """
        check_positive("batch_size", batch_size)
        parsed = self.pipeline.parse(uses, language)
        self.pipeline.check_coverage(parsed)
        vectors = self.pipeline.vectors(self.reader, parsed, batch_size)
        return vectors if convert_to_tensor else vectors.cpu().numpy()

    def similarity(self, a: Any, b: Any) -> Any:
        """The (n, m) scores of vectors from `encode`: a tensor for tensors, else an array."""
        return dot(a, b)

    def similarity_pairwise(self, a: Any, b: Any) -> Any:
        """The (n,) scores of corresponding vectors from `encode`."""
        return dot_pairwise(a, b)

    def compare(
        self,
        uses_a: Any,
        uses_b: Any,
        *,
        batch_size: int | None = None,
        language: Languages = None,
    ) -> Comparison:
        """Score corresponding uses. `language` may be a pair, one for each side."""
        check_positive("batch_size", batch_size)
        languages = side_languages(language or self.fit.lexicon.sides)
        sides, problems = [], []
        for name, uses, tag in zip(("uses_a", "uses_b"), (uses_a, uses_b), languages, strict=True):
            try:
                sides.append(self.pipeline.parse(uses, tag, "row {} of " + name))
            except RowErrors as error:
                problems += error.problems
        if problems:
            raise RowErrors(problems)
        first, second = sides
        if len(first) != len(second):
            raise InputError(
                f"The lists differ in length, {len(first)} and {len(second)}: "
                f"row {min(len(first), len(second))} has no partner."
            )
        self.pipeline.check_coverage(first + second)
        return self.pipeline.compare(self.reader, first, second, batch_size)

    @property
    def level(self) -> str:
        return self.fit.level

    @property
    def method(self) -> str:
        return self.fit.method

    @property
    def threshold(self) -> float | None:
        """The score above which two uses count as the same, if the fit has one."""
        verdict = self.fit.parameters.verdict
        return verdict.threshold if verdict else None

    @property
    def frequencies(self) -> FrequencyTable:
        """The table for the default language."""
        return self.fit.lexicon.table()

    @property
    def signature(self) -> str:
        """One line that pins down what produced a score."""
        fit, table, actual = self.fit, self.frequencies, self.backbone.fingerprint
        own = fit.base_model.fingerprint
        fields = {
            "cosdisc": __version__,
            "model": fit.hub_model or "local",
            "weights": own.float32[:8] if own.matches(actual) else f"other-{actual.float32[:8]}",
            "level": fit.level,
            "method": fit.method,
            "fit": fit.digest,
            "language": table.language,
            "frequencies": table.origin.name,
            "dtype": str(self.backbone.dtype).removeprefix("torch."),
        }
        return "|".join(f"{key}:{value}" for key, value in fields.items())

    def __repr__(self) -> str:
        return f"CosDisc({self.signature})"

    def every_layer(self, uses: Sequence[Use]) -> torch.Tensor:
        """(uses, layers, width) pooled states. Fits and audits read all, to share one cache."""
        return self.pipeline.pooled(self.reader, uses, range(self.backbone.network.depth + 1))

    def with_fit(self, fit: Fit) -> "CosDisc":
        """The same loaded model under another fit."""
        model = CosDisc(self.backbone, fit, allow_mismatch=fit.base_model == self.fit.base_model)
        model.reader = self.reader
        return model

    def uncorrected(self, level: Level | None = None) -> "CosDisc":
        """Plain cosine on the last layer, with this fit's frequencies and inputs."""
        own, depth = self.fit.parameters, self.backbone.network.depth
        raw = Parameters(layers=(depth,), token_type=own.token_type, pooling=own.pooling)
        fit = replace(
            self.fit, level=level or self.fit.level, parameters=raw, transform=Transform()
        )
        return self.with_fit(fit)

    def shared(self, cache: bool | str | Path = False) -> "CosDisc":
        """A copy that deals its batches out among a launcher's processes, and may cache them.

        Every process must make the same calls.
        """
        model = copy.copy(self)
        model.reader = SharedReader(self.backbone, cache)
        return model

    def save_pretrained(
        self, folder: str | Path, *, include_weights: bool = False, overwrite: bool = False
    ) -> Path:
        """Save into `folder`/cosdisc/<level>-<method>/, which is returned.

        `include_weights` bundles the base model. A model that exists only in memory, or that came
        in a bundle, is always bundled, since there may be no other copy.
        Another model's fit of this kind is replaced only with `overwrite`.
        """
        bundled = is_bundle(self.backbone.source.name)
        bundle = include_weights or bundled or not self.fit.base_model.name
        return self._write(self.fit, Path(folder), None, None, bundle, overwrite)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        commit_message: str | None = None,
        include_weights: bool = False,
        base_model: str | None = None,
        license: str | None = None,
    ) -> Any:
        """Publish the fit, its frequency table and its card in one commit, and log the files.

        The fit of a local model needs `include_weights=True`, or the model's Hub id as
        `base_model`. Returns the Hub's CommitInfo.
        """
        from hf_cosdisc.artifact.pushing import push_folder

        fit = self.fit
        if base_model is not None:
            fit = _based_on(fit, base_model, token)
        elif not include_weights and not fit.hub_model:
            raise InputError(
                "This fit is for a local model, which others cannot load. Pass base_model= with "
                "its Hub id, or include_weights=True to publish its weights too."
            )
        with tempfile.TemporaryDirectory() as root:
            return push_folder(
                fit,
                self._write(fit, Path(root), repo_id, license, include_weights),
                repo_id,
                private=private,
                token=token,
                revision=revision,
                create_pr=create_pr,
                commit_message=commit_message,
            )

    def _write(
        self,
        fit: Fit,
        root: Path,
        name: str | None,
        licence: str | None,
        bundle: bool,
        overwrite: bool = False,
    ) -> Path:
        from hf_cosdisc.artifact.card import render_card

        if fit.method == "plain":
            raise InputError('There is no fit to save. Load the model with method="plain" instead.')
        weights = self._write_weights if bundle else None
        return write_fit(fit, root, render_card(fit, name, licence), weights, overwrite=overwrite)

    def _write_weights(self, folder: Path) -> None:
        """A bundle is copied as it was saved, whatever dtype it runs in."""
        source = Path(self.backbone.source.name)
        if not (is_bundle(source) and source.is_dir() and self.backbone.is_stored):
            self.backbone.save(folder)
            return
        for file in filter(Path.is_file, source.rglob("*")):
            copied = folder / file.relative_to(source)
            copied.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copied)  # Not its mode: the Hub's cache may be read-only.


def load_backbone(model: Any, **loading: Any) -> Backbone:
    """A Backbone for anything that stands for a model. Shipped models' short names work too."""
    if isinstance(model, CosDisc | Backbone):
        return model.backbone if isinstance(model, CosDisc) else model
    if is_hub_id(model) and (shipped := shipped_by_name(model)):
        model = shipped.name.replace("--", "/")
    return Backbone(model, **loading)


def _base_model_of(found: Found, exact: bool, **loading: Any) -> Backbone:
    if not found.model:
        raise InputError("This fit names no model that can be loaded. Give one as base_model=.")
    try:
        return Backbone(found.model, revision=found.revision, **loading)
    except FileNotFoundError as error:
        if not is_hub_id(found.model):
            raise FileNotFoundError(f"{error} If the model has moved, give base_model=.") from error
        if exact or found.revision is None:
            raise
    # A cache or mirror may have another commit only. The fingerprint still decides.
    return Backbone(found.model, **loading)


def _based_on(fit: Fit, hub_id: str, token: str | bool | None) -> Fit:
    """`fit`, naming a Hub model as its base."""
    if not is_hub_id(hub_id):
        raise InputError(f"base_model must be a Hub id, not the path {hub_id}.")
    remote = load_backbone(hub_id, token=token, device=torch.device("cpu"))
    fit.check_model(hub_id, remote.fingerprint)
    return fit.named(remote.source.name, remote.source.revision)
