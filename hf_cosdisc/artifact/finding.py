"""From a name to a fit: a folder, else a shipped fit, else a Hub repository."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import snapshot_download

from hf_cosdisc.artifact.config import LEVELS, METHODS
from hf_cosdisc.artifact.fit import Fit, NoFit
from hf_cosdisc.artifact.folder import CONFIG, FITS, fits_in, read_config, read_fit
from hf_cosdisc.encoding.fingerprint import Fingerprint
from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.hub import hub_errors, is_hub_id, quiet_downloads

SHIPPED = Path(__file__).with_name("shipped")


@dataclass(frozen=True)
class Wanted:
    """Which of several fits to take. None is any, with the `usual` level preferred."""

    level: str | None = None
    method: str | None = None
    usual: str = "word"

    def __post_init__(self) -> None:
        if self.level is not None:
            check_choice("level", self.level, LEVELS)
        if self.method is not None:
            check_choice("method", self.method, METHODS)

    def at_usual_level(self) -> "Wanted":
        """For shipped fits, where one that happens to be alone is not therefore the one meant."""
        return replace(self, level=self.level or self.usual)

    def among(self, names: Collection[str], source: str) -> str:
        """The name of the wanted fit. Raises NoFit if there is none."""
        levels = sorted(LEVELS, key=lambda level: level != self.usual)
        order = [(level, method) for level in levels for method in METHODS]
        found = [
            (level, method)
            for level, method in order
            if f"{level}-{method}" in names
            and self.level in (None, level)
            and self.method in (None, method)
        ]
        if not found:
            raise NoFit.of(source, self.level, self.method, names, source)
        if found[0][0] != self.usual and len({level for level, _ in found}) > 1:
            raise InputError(f"{source} has several fits: {', '.join(names)}. Choose the level.")
        return "-".join(found[0])


@dataclass(frozen=True)
class Found:
    """A fit, and the model to run it on: a Hub id or a folder, or "" if none is known."""

    fit: Fit
    model: str
    revision: str | None = None


def find_fit(
    name: str | Path, wanted: Wanted, revision: str | None = None, token: str | bool | None = None
) -> Found | None:
    """The wanted fit. None means that `name` is a local model with no fit in its folder."""
    if Path(name).is_dir():
        root = Path(name).resolve()
        fits = fits_in(root)
        try:
            return _read(fits, wanted, str(name))
        except NoFit:
            if (root / CONFIG).is_file() and root not in fits.values():
                return None
            if fits:
                raise
        raise FileNotFoundError(f"{name} holds no fit ({FITS}/…/{CONFIG}) and no model.")
    if not is_hub_id(name):
        raise FileNotFoundError(f"No such folder: {name}")
    if shipped := shipped_by_name(str(name)):
        found = _read(fits_in(shipped), wanted.at_usual_level(), str(name))
        return Found(found.fit, found.model, revision or found.revision)
    return _from_hub(str(name), wanted, revision, token)


def shipped_by_name(name: str) -> Path | None:
    """The folder of a model's shipped fits. The name may leave out its owner."""
    for root in SHIPPED.glob("*--*"):
        if name.lower() in (root.name.replace("--", "/").lower(), root.name.split("--")[1].lower()):
            return root
    return None


def shipped_fit(name: str, fingerprint: Fingerprint, wanted: Wanted) -> Fit:
    """The shipped fit for a model, whatever it is called. Raises NoFit if there is none."""
    for fits in map(fits_in, SHIPPED.glob("*--*")):
        if read_config(next(iter(fits.values()))).base_model.fingerprint.matches(fingerprint):
            return read_fit(fits[wanted.at_usual_level().among(fits, name)])[0]
    raise NoFit.of(name, wanted.level or wanted.usual, wanted.method, (), name)


def _read(fits: dict[str, Path], wanted: Wanted, source: str) -> Found:
    fit, weights = read_fit(fits[_choose(fits, wanted, source)])
    if weights:
        return Found(fit, str(weights))
    return Found(fit, fit.base_model.name, fit.base_model.revision)


def _choose(fits: dict[str, Path], wanted: Wanted, source: str) -> str:
    try:
        return wanted.among(fits, source)
    except NoFit:
        model = next((read_config(folder).base_model.name for folder in fits.values()), source)
        raise NoFit.of(source, wanted.level or wanted.usual, wanted.method, fits, model) from None


def _from_hub(repo: str, wanted: Wanted, revision: str | None, token: str | bool | None) -> Found:
    def download(pattern: str, revision: str | None) -> Path:
        with hub_errors(f"fit or model {repo}"):
            path = snapshot_download(repo, revision=revision, token=token, allow_patterns=pattern)
        return Path(path)

    with quiet_downloads():
        root = download(f"{FITS}/*/{CONFIG}", revision)
    name = _choose(fits_in(root), wanted, repo)
    with nullcontext() if read_config(root / FITS / name).weights else quiet_downloads():
        download(f"{FITS}/{name}/*", root.name)
    fit, weights = read_fit(root / FITS / name)
    if weights == root:
        return Found(fit, repo, root.name)
    if weights:
        return Found(fit, str(weights))
    # Someone else's fit does not get to name a folder on this machine.
    base = fit.base_model
    return Found(fit, base.name if is_hub_id(base.name) else "", base.revision)
