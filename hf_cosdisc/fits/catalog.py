"""The fits that ship with the package, looked up by a model's name or by its weights."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from hf_cosdisc.encoder.weights import Fingerprint
from hf_cosdisc.fits.fit import BaseModelRecord, Fit
from hf_cosdisc.fits.format import fits_in, read_config, read_fit
from hf_cosdisc.frequency.lexicon import Lexicon

# Each model has a folder, "<owner>--<name>", laid out as `save_pretrained` writes it.
SHIPPED = Path(__file__).with_name("shipped")
# Each earlier release's fits that have changed since. An index of format 1, or one with a counted
# table, records only the digest of its fit.
RETIRED = Path(__file__).with_name("retired")


def shipped_by_name(name: str) -> Path | None:
    """The folder of a model's shipped fits. The name may leave out the model's owner."""
    for root in SHIPPED.glob("*--*"):
        owner, model = root.name.lower().split("--")
        if name.lower() in (f"{owner}/{model}", model):
            return root
    return None


@cache
def shipped_for(fingerprint: Fingerprint) -> dict[str, Path]:
    """The folders of a model's shipped fits, by the fits' names, whatever the model is called."""
    for root in SHIPPED.glob("*--*"):
        if shipped_model(root).fingerprint.matches(fingerprint):
            return fits_in(root)
    return {}


def shipped_model(root: Path) -> BaseModelRecord:
    """The model that the fits in a folder of `SHIPPED` are for."""
    return read_config(next(iter(fits_in(root).values()))).base_model


@cache
def is_shipped_for_english(fingerprint: Fingerprint) -> bool:
    """Whether the model has shipped fits, none of which has thresholds for other languages."""
    configs = [read_config(folder) for folder in shipped_for(fingerprint).values()]
    return bool(configs) and not any(config.parameters.calibrations for config in configs)


def once_shipped(model: str, digest: str, lexicon: Lexicon | None = None) -> Fit | None:
    """The fit with this digest, under `lexicon` if given, if any release has shipped it."""
    releases = [fits_in(root / model.replace("/", "--")) for root in (SHIPPED, *RETIRED.glob("*"))]
    shipped = releases[0]
    for name, folder in (item for fits in releases for item in fits.items()):
        config = read_config(folder)
        # A retired fit whose transform is still shipped has no copy of its own.
        has_transform = not config.transform or (folder / config.transform).exists()
        fit, _ = read_fit(folder if has_transform else shipped[name], config)
        fit = replace(fit, lexicon=lexicon or fit.lexicon)
        if fit.digest == digest:
            return fit
    return None
