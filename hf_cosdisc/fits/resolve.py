"""How a name, or a model in memory, becomes a fit and the model that the fit runs on.

1. With no name, `default_model` gives one for the level and the language.
2. A name is a folder, else a model with shipped fits, else a Hub repository. Only the first of
   these that exists is searched (`find_by_name`). A name with no owner may also be a model of
   sentence-transformers. Among several fits, `FitSelector` chooses, in the order of `METHODS`.
   Outside English, a shipped tuned fit comes first (`default_method`).
3. If that gives no fit, or there is only a model in memory, the model is loaded. Its fit is the
   one that it carries, else one shipped for its weights, else one saved where it was loaded from
   (`_find_for_model`).
4. If `resolve` still has none, `load` makes an automatic fit, whose method is "unlabelled". If a
   method that needs labels was asked for, that is an error. Method "plain" needs no search.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from huggingface_hub import snapshot_download

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import ADAPTER, LoadOptions, snapshots
from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.fits.catalog import shipped_by_name, shipped_for, shipped_model
from hf_cosdisc.fits.fit import METHODS, Fit, Method, fit_command
from hf_cosdisc.fits.format import CONFIG, FITS, fits_in, read_config, read_fit
from hf_cosdisc.fits.interop import PEFT_WEIGHTS, holds_model
from hf_cosdisc.fits.languages import check_model_knows, default_method, default_model
from hf_cosdisc.frequency.lexicon import Lexicon, Tables
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.inputs.levels import LEVELS, LevelName
from hf_cosdisc.io.hub import hub_errors, is_hub_id, quiet_downloads

T = TypeVar("T")


@dataclass(frozen=True)
class FitSelector:
    """Which of several fits to take. None accepts any, and then `default_level` is preferred."""

    level: LevelName | None = None
    method: Method | None = None
    default_level: LevelName = "word"
    languages: tuple[str | None, ...] = ()

    def __post_init__(self) -> None:
        check_choice("level", self.preferred_level, LEVELS)
        check_choice("method", self.method or "calibrated", METHODS)

    @property
    def preferred_level(self) -> LevelName:
        return self.level or self.default_level

    @property
    def allows_unlabelled(self) -> bool:
        """Whether a fit that is made without labels will do, if none is saved."""
        return self.method is None or METHODS[self.method] == "unlabelled"

    def accepts(self, level: str, method: str) -> bool:
        return self.level in (None, level) and self.method in (None, method)

    def for_shipped_fits(self, fits: Mapping[str, Path]) -> "FitSelector":
        """Shipped fits must match the level, whereas a user's only fit is taken at any level."""
        level = self.preferred_level
        method = self.method or default_method(fits, level, self.languages)
        return replace(self, level=level, method=method)

    def choose(self, fits: Mapping[str, Path], source: str) -> Path | None:
        """The folder of the best acceptable one of the `fits` that `source` has, if any."""
        accepted = [
            (level, fits[f"{level}-{method}"])
            for level in sorted(LEVELS, key=lambda level: level != self.default_level)
            for method in METHODS
            if f"{level}-{method}" in fits and self.accepts(level, method)
        ]
        levels = {level for level, _ in accepted}
        if len(levels) > 1 and self.default_level not in levels:
            raise InputError(f"{source} has several fits: {', '.join(fits)}. Choose the level.")
        return accepted[0][1] if accepted else None


@dataclass(frozen=True)
class Overrides:
    """What a user changes in a fit at loading. `CosDisc.from_pretrained` describes each.

    With `keeps_default_language`, `language` is only that of the pairs to calibrate on.
    """

    frequencies: Tables = None
    language: Languages = None
    prompt: str | None = None
    prompt_name: str | None = None
    allow_mismatch: bool = False
    keeps_default_language: bool = False

    def applied(self, backbone: Backbone, fit: Fit) -> Fit:
        """`fit` with these changes. Raises InputError for a language that the model lacks."""
        default = fit.lexicon
        fit = fit.with_frequencies(self.frequencies, self.language)
        fit = fit.with_prompt(backbone, self.prompt, self.prompt_name)
        fit = replace(fit, allow_mismatch=fit.allow_mismatch or self.allow_mismatch)
        check_model_knows(backbone, fit, fit.lexicon.side_languages)
        if self.keeps_default_language and self.language:
            lexicon = replace(fit.lexicon, language=default.language, sides=default.sides)
            return replace(fit, lexicon=lexicon)
        return fit

    def lexicon_for(self, backbone: Backbone, level: LevelName) -> Lexicon:
        """The languages and tables that a new fit is wanted for."""
        overrides = replace(self, keeps_default_language=False)
        return overrides.applied(backbone, Fit.plain(backbone, level)).lexicon


class SavedFit(NamedTuple):
    """A fit, and where its model is: a Hub id or a folder, or "" if that is not known."""

    fit: Fit
    model: str
    revision: str | None = None


def load(
    source: object,
    selector: FitSelector,
    options: LoadOptions,
    overrides: Overrides,
    base_model: object = None,
) -> tuple[Backbone, Fit]:
    """What `resolve` finds, with an automatic fit for a model that has none."""
    backbone, fit = resolve(source, selector, options, overrides, base_model)
    if fit is not None:
        return backbone, fit
    from hf_cosdisc.fits.automatic import automatic_fit  # Its imports would slow every load.

    languages = overrides.lexicon_for(backbone, selector.preferred_level).side_languages
    if selector.method == "reranking":
        raise InputError("This model has no saved reranker. Make one with Reranker(model).")
    fit = automatic_fit(backbone, selector.preferred_level, languages)
    return backbone, overrides.applied(backbone, fit)


def resolve(
    source: object,
    selector: FitSelector,
    options: LoadOptions,
    overrides: Overrides,
    base_model: object = None,
) -> tuple[Backbone, Fit | None]:
    """The model to run, which is `base_model` if that is given, and its fit with the overrides.

    The fit is None if there is none and the caller may make one. Raises InputError if the missing
    fit needs the user's data, or if the fit is for another model.
    """
    selector = replace(selector, languages=side_languages(overrides.language))
    if source is None:
        source = default_model(selector.preferred_level, selector.languages, selector.method)
    saved = None
    if isinstance(source, str | Path) and selector.method != "plain":
        saved = find_by_name(source, selector, options)
    if saved is not None:
        if base_model is None:
            backbone = load_model_of(saved, options, backbone_of)
        else:  # The revision that was given is the fit's.
            backbone = backbone_of(base_model, replace(options, revision=None))
        # Local weights may have moved since the fit was saved.
        fit = saved.fit if saved.fit.hub_model else saved.fit.named_after(backbone)
    else:
        backbone = backbone_of(source if base_model is None else base_model, options)
        # With `base_model=`, the name must hold a fit, so no automatic fit is made in its place.
        names_a_fit = base_model is not None and isinstance(source, str | Path)
        names_a_fit = names_a_fit and not shipped_by_name(str(source))
        must_exist = names_a_fit or not selector.allows_unlabelled
        if (model_fit := _find_for_model(source, backbone, selector, must_exist)) is None:
            return backbone, None
        fit = model_fit
    if not overrides.allow_mismatch:
        fit.check_model(backbone.source.name, backbone.fingerprint)
    return backbone, overrides.applied(backbone, fit)


def find_by_name(name: str | Path, selector: FitSelector, options: LoadOptions) -> SavedFit | None:
    """None means that `name` is a model with no such fit beside it."""
    if Path(name).is_dir():
        root = Path(name).resolve()
        fits = fits_in(root)
        if folder := selector.choose(fits, str(name)):
            return _read(folder)
        if holds_model(root) and root not in fits.values():
            return None
        if fits:
            raise _no_such_fit(str(name), selector, fits)
        raise FileNotFoundError(f"{name} holds no fit ({FITS}/…/{CONFIG}) and no model.")
    if not is_hub_id(name):
        raise FileNotFoundError(f"No such folder: {name}")
    if shipped := shipped_by_name(str(name)):
        fits = fits_in(shipped)
        if folder := selector.for_shipped_fits(fits).choose(fits, str(name)):
            saved = _read(folder)
            return saved._replace(revision=options.revision or saved.revision)
        if selector.allows_unlabelled:
            return None
        raise _no_such_fit(str(name), selector, fits)
    return try_hub_ids(str(name), lambda repo: _find_on_hub(repo, selector, options))


def _find_on_hub(repo: str, selector: FitSelector, options: LoadOptions) -> SavedFit | None:
    """Downloads the configs first, and then the files of the chosen fit only."""

    def download(patterns: list[str], revision: str | None) -> Path:
        with hub_errors(f"fit or model {repo}"):
            snapshot = snapshot_download(
                repo,
                revision=revision,
                token=options.token,
                allow_patterns=patterns,
                ignore_patterns=f"*/{PEFT_WEIGHTS}",
            )
        return Path(snapshot)

    with quiet_downloads():
        root = download([f"{FITS}/*/{CONFIG}", CONFIG, "modules.json", ADAPTER], options.revision)
    commit, fits = root.name, fits_in(root)
    folder = selector.choose(fits, repo)
    if folder is None:
        if holds_model(root) and selector.allows_unlabelled:
            return None
        raise _no_such_fit(repo, selector, fits)
    weights = read_config(folder).weights
    with nullcontext() if weights else quiet_downloads():
        download([f"{FITS}/{folder.name}/*"], commit)
    saved = _read(folder)
    if weights == ".":
        return SavedFit(saved.fit, repo, commit)
    # Someone else's fit does not get to name a folder on this machine.
    return saved if weights or is_hub_id(saved.model) else SavedFit(saved.fit, "")


def _find_for_model(
    model: object, backbone: Backbone, selector: FitSelector, must_exist: bool
) -> Fit | None:
    if selector.method == "plain":
        return Fit.plain(backbone, selector.preferred_level)
    carried = getattr(getattr(model, "discount", model), "fit", None)  # Attached, or a CosDisc.
    if isinstance(carried, Fit) and selector.accepts(carried.level, carried.method):
        return carried
    source = backbone.source
    # A fit that is found by the weights knows nothing of modules added after the pooling.
    has_later_modules = selector.preferred_level == "sentence" and backbone.settings.is_composite
    fits = {} if has_later_modules else shipped_for(backbone.fingerprint)
    selector = selector.for_shipped_fits(fits)
    if folder := selector.choose(fits, source.name):
        return read_fit(folder)[0]
    if source.name and not (fits or has_later_modules or isinstance(model, str | Path)):
        with suppress(FileNotFoundError, InputError):
            saved = find_by_name(source.name, selector, LoadOptions(source.revision, source.token))
            if saved and saved.fit.base_model.fingerprint.matches(backbone.fingerprint):
                return saved.fit
    if must_exist:
        raise _no_such_fit(source.name, selector, fits, source.name)
    return None


def _read(folder: Path) -> SavedFit:
    fit, weights = read_fit(folder)
    if weights:
        return SavedFit(fit, str(weights))
    return SavedFit(fit, fit.base_model.name, fit.base_model.revision)


def _no_such_fit(
    source: str, selector: FitSelector, fits: Mapping[str, Path], model: str | None = None
) -> InputError:
    """The advice is to fit `model`, which by default is the one that the other `fits` are for."""
    if model is None:
        model = next((read_config(folder).base_model.name for folder in fits.values()), source)
    level, method = selector.preferred_level, selector.method
    kind = f"{level}-level {method}" if method else f"{level}-level"
    others = f" (it has {', '.join(fits)})" if fits else ""
    advice = fit_command(model, level, method)
    if not method:
        advice += "\nWith labelled pairs, give --train PAIRS.csv in place of --corpus."
    return InputError(f"{source or 'This model'} has no {kind} fit{others}. Make one: {advice}")


def base_model_of(fit: Fit) -> Backbone:
    """The model that a fit names, loaded with the default options."""
    saved = SavedFit(fit, fit.base_model.name, fit.base_model.revision)
    return load_model_of(saved, LoadOptions(), backbone_of)


def load_model_of(
    saved: SavedFit, options: LoadOptions, load_model: Callable[[str, LoadOptions], T]
) -> T:
    """The model that a saved fit names, from `load_model`."""
    if not saved.model:
        raise InputError("This fit names no model that can be loaded. Give one as base_model=.")
    try:
        return load_model(saved.model, replace(options, revision=saved.revision))
    except FileNotFoundError as error:
        if not is_hub_id(saved.model):
            raise FileNotFoundError(f"{error} If the model has moved, give base_model=.") from error
        if options.revision is not None or saved.revision is None:
            raise
    # A cache or mirror may have only another commit. The fingerprint is still checked.
    return load_model(saved.model, options)


def backbone_of(model: object, options: LoadOptions) -> Backbone:
    """A Backbone for a name, a folder, a model in memory, or anything that has a `backbone`."""
    if isinstance(loaded := getattr(model, "backbone", model), Backbone):
        loaded.check_options(options)
        return loaded
    key = model if isinstance(model, str) else id(model), str(options.device), options.dtype
    if key not in options.loaded:
        if isinstance(model, str) and is_hub_id(model):
            options.loaded[key] = try_hub_ids(model, lambda name: _load_from_hub(name, options))
        else:
            options.loaded[key] = Backbone(model, options)
    backbone: Backbone = options.loaded[key]
    return backbone


def _load_from_hub(name: str, options: LoadOptions) -> Backbone:
    backbone = Backbone(name, options)
    if options.tokenizer is not None:  # Then the commit does not say which model this is.
        return backbone
    commit = backbone.source.revision
    backbone.hub_options = replace(options, revision=commit, dtype=backbone.dtype, loaded={})
    if shipped := shipped_by_name(name):
        record = shipped_model(shipped)
        if record.revision == commit:  # The same commit need not be hashed.
            backbone.fingerprint = record.fingerprint
    return backbone


def try_hub_ids(name: str, attempt: Callable[[str], T]) -> T:
    """Try each Hub id that `name` may stand for, starting with one whose weights are cached.

    bertscore caches a model under its short name, and sentence-transformers adds its own owner.
    """

    def is_cached(hub_id: str) -> bool:
        patterns = ("*.safetensors", "*.bin")
        return any(any(folder.glob(files)) for folder in snapshots(hub_id) for files in patterns)

    hub_ids = [name] if "/" in name else [name, f"sentence-transformers/{name}"]
    if shipped := shipped_by_name(name):
        owner, short_name = shipped.name.split("--")
        hub_ids = [f"{owner}/{short_name}"]
        if is_hub_id(short_name) and is_cached(short_name):
            hub_ids.append(short_name)
    errors = {}
    for hub_id in sorted(hub_ids, key=is_cached, reverse=True):
        try:
            return attempt(hub_id)
        except FileNotFoundError as error:
            errors[hub_id] = error
    raise errors[hub_ids[0]]
