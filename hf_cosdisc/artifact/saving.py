"""Saving a fit with its card, and with its model's weights where they are needed."""

import shutil
from functools import partial
from pathlib import Path

from hf_cosdisc.artifact.card import render_card
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.folder import is_bundle, write_fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.errors import InputError


def save(fit: Fit, backbone: Backbone, root: Path, include_weights: bool, overwrite: bool) -> Path:
    """A model from memory or from a bundle may have no other copy, so it is always bundled."""
    is_only_copy = is_bundle(backbone.source.name) or not fit.base_model.name
    bundled = backbone if include_weights or is_only_copy else None
    return write(fit, bundled, root, render_card(fit), overwrite)


def write(fit: Fit, bundled: Backbone | None, root: Path, card: str, overwrite: bool) -> Path:
    if fit.method == "plain":
        raise InputError('There is no fit to save. Load the model with method="plain" instead.')
    write_weights = partial(_write_weights, bundled) if bundled else None
    return write_fit(fit, root, card, write_weights, overwrite=overwrite)


def _write_weights(backbone: Backbone, folder: Path) -> None:
    """A bundle is copied as it was saved, whatever dtype it runs in."""
    source = Path(backbone.source.name)
    if not (is_bundle(source) and source.is_dir() and backbone.is_stored):
        backbone.save(folder)
        return
    for file in filter(Path.is_file, source.rglob("*")):
        copied = folder / file.relative_to(source)
        copied.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copied)  # Not its mode: the Hub's cache may be read-only.
