"""From a name or a model to a fit, and to the model that it runs on."""

from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from huggingface_hub import snapshot_download

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import ADAPTER, LoadOptions, is_model_folder, snapshots
from hf_cosdisc.encoder.weights import Fingerprint
from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.fits.fit import METHODS, Fit, Method, NoFit
from hf_cosdisc.fits.format import CONFIG, FITS, fits_in, read_config, read_fit
from hf_cosdisc.inputs.levels import LEVELS, LevelName
from hf_cosdisc.io.hub import hub_errors, is_hub_id, quiet_downloads

SHIPPED = Path(__file__).with_name("shipped")
# Fits that were shipped once. Indexes of format 1 hold their vectors, and only their digests.
RETIRED = Path(__file__).with_name("retired")

T = TypeVar("T")


@dataclass(frozen=True)
class FitSelector:
    """Which of several fits to take. None is any, with the `usual` level preferred."""

    level: LevelName | None = None
    method: Method | None = None
    usual: LevelName = "word"

    def __post_init__(self) -> None:
        check_choice("level", self.level or self.usual, LEVELS)
        check_choice("method", self.method or METHODS[0], METHODS)

    def accepts(self, level: str, method: str) -> bool:
        return self.level in (None, level) and self.method in (None, method)

    @property
    def can_be_made(self) -> bool:
        """Whether it needs no data from the user."""
        return self.method in (None, "unlabelled", "reranking")

    def at_usual_level(self) -> "FitSelector":
        """For shipped fits, where one that happens to be alone is not therefore the one meant."""
        return replace(self, level=self.level or self.usual)

    def among(self, names: Collection[str], source: str, model: str) -> str:
        """The name of the wanted one of the fits that `source` has for `model`."""
        levels = sorted(LEVELS, key=lambda level: level != self.usual)
        order = [(level, method) for level in levels for method in METHODS]
        found = [kind for kind in order if "-".join(kind) in names and self.accepts(*kind)]
        if not found:
            raise NoFit.of(source, self.level or self.usual, self.method, names, model)
        if found[0][0] != self.usual and len({level for level, _ in found}) > 1:
            raise InputError(f"{source} has several fits: {', '.join(names)}. Choose the level.")
        return "-".join(found[0])


@dataclass(frozen=True)
class _Found:
    """A fit, and the model to run it on: a Hub id or a folder, or "" if none is known."""

    fit: Fit
    model: str
    revision: str | None = None


def resolve(
    source: object,
    wanted: FitSelector,
    options: LoadOptions,
    base_model: object,
    make: Callable[[Backbone, LevelName], Fit],
) -> tuple[Backbone, Fit]:
    """The wanted fit, and the model to run it on, which is `base_model` if that is given.

    A name is a folder, else a model with shipped fits, else a Hub repository. A model, in memory
    or in a folder, gets the fit attached to it, or else the one shipped for its fingerprint.
    Failing those, `make` makes one. Raises NoFit if the method rules that out.
    """
    found = None
    if wanted.method != "plain" and isinstance(source, str | Path):
        found = _find(source, wanted, options)
    if found is None:
        backbone = backbone_of(source if base_model is None else base_model, options)
        try:
            return backbone, _own_fit(source, backbone, wanted)
        except NoFit:
            names_a_fit = base_model is not None and isinstance(source, str | Path)
            if not wanted.can_be_made or (names_a_fit and not shipped_by_name(str(source))):
                raise
        return backbone, make(backbone, wanted.level or wanted.usual)
    if base_model is not None:
        backbone = backbone_of(base_model, replace(options, revision=None))
    else:
        backbone = _base_model_of(found, options)
    if found.fit.hub_model:
        return backbone, found.fit
    return backbone, found.fit.named_after(backbone)  # The weights may have moved since.


def backbone_of(model: object, options: LoadOptions) -> Backbone:
    """A Backbone for anything that stands for a model."""
    if isinstance(loaded := getattr(model, "backbone", model), Backbone):
        loaded.check_options(options)
        return loaded
    key = model if isinstance(model, str) else id(model), str(options.device), options.dtype
    if key not in options.loaded:
        options.loaded[key] = (
            _by_any_name(model, lambda name: _from_name(name, options))
            if isinstance(model, str) and is_hub_id(model)
            else Backbone(model, options)
        )
    backbone: Backbone = options.loaded[key]
    return backbone


def _from_name(name: str, options: LoadOptions) -> Backbone:
    backbone = Backbone(name, options)
    if shipped := shipped_by_name(name):
        record = read_config(next(iter(fits_in(shipped).values()))).base_model
        if record.revision == backbone.source.revision:  # The commit spares reading every weight.
            backbone.fingerprint = record.fingerprint
    return backbone


def _by_any_name(name: str, load: Callable[[str], T]) -> T:
    """Try each Hub id that `name` may stand for, starting with one whose weights are cached.

    bertscore caches a model under its short name, and sentence-transformers adds its own owner.
    """

    def is_cached(hub_id: str) -> bool:
        patterns = ("*.safetensors", "*.bin")
        return any(any(folder.glob(files)) for folder in snapshots(hub_id) for files in patterns)

    names = [name] if "/" in name else [name, f"sentence-transformers/{name}"]
    if shipped := shipped_by_name(name):
        owner, short = shipped.name.split("--")
        names = [f"{owner}/{short}", *([short] if is_hub_id(short) and is_cached(short) else [])]
    errors = {}
    for hub_id in sorted(names, key=is_cached, reverse=True):
        try:
            return load(hub_id)
        except FileNotFoundError as error:
            errors[hub_id] = error
    raise errors[names[0]]


def base_model_of(fit: Fit) -> Backbone:
    return _base_model_of(_Found(fit, fit.base_model.name, fit.base_model.revision), LoadOptions())


def shipped_by_name(name: str) -> Path | None:
    """The folder of a model's shipped fits. The name may leave out its owner."""
    for root in SHIPPED.glob("*--*"):
        if name.lower() in (root.name.replace("--", "/").lower(), root.name.split("--")[1].lower()):
            return root
    return None


def once_shipped(model: str, digest: str) -> Fit | None:
    """The fit with this digest, if any release has shipped it for the Hub model."""
    roots = (root / model.replace("/", "--") for root in (SHIPPED, RETIRED))
    fits = (read_fit(folder)[0] for root in roots for folder in fits_in(root).values())
    return next((fit for fit in fits if fit.digest == digest), None)


def _own_fit(model: object, backbone: Backbone, wanted: FitSelector) -> Fit:
    if wanted.method == "plain":
        return Fit.plain(backbone, wanted.level or wanted.usual)
    attached = getattr(getattr(model, "discount", model), "fit", None)
    if isinstance(attached, Fit) and wanted.accepts(attached.level, attached.method):
        return attached
    name, wanted = backbone.source.name, wanted.at_usual_level()
    # A shipped fit knows nothing of modules that were added after the model's pooling.
    is_own = wanted.level == "sentence" and backbone.settings.is_composite
    fits = {} if is_own else shipped_for(backbone.fingerprint)
    if name and not fits and not isinstance(model, str | Path):
        with suppress(FileNotFoundError, InputError):  # It may have come from a folder with a fit.
            found = _find(
                name, wanted, LoadOptions(backbone.source.revision, backbone.source.token)
            )
            if (
                found
                and not is_own
                and found.fit.base_model.fingerprint.matches(backbone.fingerprint)
            ):
                return found.fit
    return read_fit(fits[wanted.among(fits, name, name)])[0]


@cache
def shipped_for(fingerprint: Fingerprint) -> dict[str, Path]:
    """The folders of a model's shipped fits, whatever the model is called."""
    for fits in map(fits_in, SHIPPED.glob("*--*")):
        if read_config(next(iter(fits.values()))).base_model.fingerprint.matches(fingerprint):
            return fits
    return {}


def _find(name: str | Path, wanted: FitSelector, options: LoadOptions) -> _Found | None:
    """None means that `name` is a model with no such fit in its folder."""
    if Path(name).is_dir():
        root = Path(name).resolve()
        fits = fits_in(root)
        try:
            return _read(fits[_choose(fits, wanted, str(name))])
        except NoFit:
            if is_model_folder(root) and root not in fits.values():
                return None
            if fits:
                raise
        raise FileNotFoundError(f"{name} holds no fit ({FITS}/…/{CONFIG}) and no model.")
    if not is_hub_id(name):
        raise FileNotFoundError(f"No such folder: {name}")
    if shipped := shipped_by_name(str(name)):
        fits = fits_in(shipped)
        try:
            found = _read(fits[_choose(fits, wanted.at_usual_level(), str(name))])
        except NoFit:
            if wanted.can_be_made:
                return None
            raise
        return replace(found, revision=options.revision or found.revision)
    return _by_any_name(str(name), lambda repo: _from_hub(repo, wanted, options))


def _choose(fits: dict[str, Path], wanted: FitSelector, source: str) -> str:
    try:
        return wanted.among(fits, source, source)
    except NoFit:  # The advice is to fit the model that the other fits here are for.
        model = next((read_config(folder).base_model.name for folder in fits.values()), source)
        raise NoFit.of(source, wanted.level or wanted.usual, wanted.method, fits, model) from None


def _read(folder: Path) -> _Found:
    fit, weights = read_fit(folder)
    if weights:
        return _Found(fit, str(weights))
    return _Found(fit, fit.base_model.name, fit.base_model.revision)


def _from_hub(repo: str, wanted: FitSelector, options: LoadOptions) -> _Found | None:
    def download(pattern: str | list[str], revision: str | None) -> Path:
        with hub_errors(f"fit or model {repo}"):
            token = options.token
            return Path(
                snapshot_download(repo, revision=revision, token=token, allow_patterns=pattern)
            )

    with quiet_downloads():
        root = download([f"{FITS}/*/{CONFIG}", CONFIG, "modules.json", ADAPTER], options.revision)
    try:
        name = _choose(fits_in(root), wanted, repo)
    except NoFit:
        if is_model_folder(root) and wanted.can_be_made:
            return None
        raise
    weights = read_config(root / FITS / name).weights
    with nullcontext() if weights else quiet_downloads():
        download(f"{FITS}/{name}/*", root.name)
    found = _read(root / FITS / name)
    if weights == ".":
        return _Found(found.fit, repo, root.name)
    # Someone else's fit does not get to name a folder on this machine.
    return found if weights or is_hub_id(found.model) else _Found(found.fit, "")


def _base_model_of(found: _Found, options: LoadOptions) -> Backbone:
    if not found.model:
        raise InputError("This fit names no model that can be loaded. Give one as base_model=.")
    try:
        return backbone_of(found.model, replace(options, revision=found.revision))
    except FileNotFoundError as error:
        if not is_hub_id(found.model):
            raise FileNotFoundError(f"{error} If the model has moved, give base_model=.") from error
        if options.revision is not None or found.revision is None:
            raise
    # A cache or mirror may have another commit only. The fingerprint still decides.
    return backbone_of(found.model, options)
