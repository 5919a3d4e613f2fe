"""Saving a fit with its card, and pushing it to the Hub.

A push is one commit, which uploads these files into `cosdisc/<level>-<method>/`:

- `config.json`, with the parameters, any prompt and stop words, the names of the training files
  and the validation scores;
- `README.md`, the card;
- `transform-….safetensors` and `adapter-….safetensors`, if the fit has them;
- `adapter_config.json` and `adapter_model.safetensors`, the same adapter for PEFT;
- `frequencies-<language>-….parquet` for each table, also wordfreq's: words and their counts;
- `model-…/`, the base model, only with `include_weights=True`.

The card is also copied to the top of the repository, unless another card is there. If the
repository holds no model, so are PEFT's files, beside a `config.json` by which the Hub counts
downloads. The same model's earlier fit of this level and method is replaced, and stays in the
repository's history. No training text is uploaded, and nothing else there changes.

An attached model is different: its `push_to_hub`, in `integrations/sentence_model.py`, is
sentence-transformers' own, and uploads the whole model with the fit inside.
"""

import logging
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.hf_api import RepoFile

from hf_cosdisc.encoder.backbone import LoadedModel
from hf_cosdisc.encoder.loading import LoadOptions, Token
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.fits.card import render_card
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.format import (
    CARD,
    CONFIG,
    FITS,
    OWN_FILE,
    config_to_replace,
    is_bundle,
    write_fit,
)
from hf_cosdisc.fits.interop import MARKER, PEFT_CONFIG, PEFT_WEIGHTS, has_marker
from hf_cosdisc.fits.resolve import backbone_of
from hf_cosdisc.io.hub import hub_errors, is_hub_id, quiet_downloads

logger = logging.getLogger(__name__)

_DOCUMENT = re.compile(r"\.git.*|LICEN[CS]E.*|NOTICE.*|.*\.(md|html|ipynb|pdf|png|jpe?g|svg)")


class Shareable:
    """Gives CosDisc and Reranker their `save_pretrained` and `push_to_hub`."""

    backbone: LoadedModel
    fit: Fit

    def save_pretrained(
        self, folder: str | Path, *, include_weights: bool = False, overwrite: bool = False
    ) -> Path:
        """Save the fit, its frequency tables and its card.

        Args:
            folder: Where to save. Other fits and files there are left alone.
            include_weights: Save the base model too. This always happens if the model exists only
                in memory, or was itself saved inside a fit.
            overwrite: Replace a fit of this level and method even if it is another model's.

        Returns:
            The fit's own folder, `folder`/cosdisc/<level>-<method>.

        Example:
            >>> model.save_pretrained("my-fit")
        """
        fit = self._fit_to_share()
        is_only_copy = is_bundle(self.backbone.source.name) or not fit.base_model.name
        bundled = self.backbone if include_weights or is_only_copy else None
        return _write(fit, bundled, Path(folder), render_card(fit), overwrite)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: Token = None,
        revision: str | None = None,
        create_pr: bool = False,
        commit_message: str | None = None,
        include_weights: bool = False,
        base_model: str | None = None,
        license: str | None = None,
        overwrite: bool = False,
    ) -> CommitInfo:
        """Publish the fit, its frequency tables and its card in one commit, and log the files.

        Args:
            repo_id, token, revision, create_pr, commit_message: As elsewhere on the Hub.
            private: Whether a new repository is private. If a frequency table was counted from
                your corpus, the default is private, and a public repository needs `private=False`.
            include_weights, base_model: The fit of a local model needs one of these, so that others
                can load it: upload the model's weights too, or give its Hub id.
            license: The Hub's id of a licence. By default, that of the training data.
            overwrite: Replace a fit of this level and method even if it is another model's, or a
                part of an attached model.

        Returns:
            The commit, with its URL.

        Example:
            >>> model.push_to_hub("me/my-fit")
        """
        fit = self._fit_to_share()
        if base_model is not None:
            fit = _with_hub_model(fit, base_model, token)
        elif not include_weights and not fit.hub_model:
            raise InputError(
                "This fit is for a local model, which others cannot load. Pass base_model= with "
                "its Hub id, or include_weights=True to publish its weights too."
            )
        api, bundled = HfApi(token=token), self.backbone if include_weights else None
        card = render_card(fit, repo_id, license, pushed=True)
        with tempfile.TemporaryDirectory() as root:
            # All is checked and written before the repository is touched.
            folder = _write(fit, bundled, Path(root), card, overwrite=False)
            with publishing(repo_id):
                repo_id = _open_repository(api, fit, repo_id, private, exist_ok=True)
                start = revision if create_pr else _starting_point(api, repo_id, revision)
                contents = _Contents.read(api, repo_id, start, fit)
                if not overwrite:
                    contents.check_replaceable(fit)
                if revision and not start:
                    api.create_branch(repo_id, branch=revision, exist_ok=True)
                return api.create_commit(
                    repo_id,
                    _operations(contents, folder),
                    commit_message=commit_message or f"Add the {fit.name} cosdisc fit",
                    revision=revision,
                    create_pr=create_pr,
                )

    def _fit_to_share(self) -> Fit:
        """The fit, without its model's name if loading that name would give another model."""
        record, backbone = self.fit.base_model, self.backbone
        is_this_model = record.name == backbone.source.name and record.fingerprint.matches(
            backbone.fingerprint
        )
        return self.fit.named("") if is_this_model and not backbone.is_stored else self.fit


def _write(fit: Fit, bundled: LoadedModel | None, root: Path, card: str, overwrite: bool) -> Path:
    if fit.method == "plain":
        raise InputError('There is no fit to save. Load the model with method="plain" instead.')
    write_weights = partial(_write_weights, bundled) if bundled else None
    return write_fit(fit, root, card, write_weights, overwrite=overwrite)


def _write_weights(backbone: LoadedModel, folder: Path) -> None:
    """Weights that came in a bundle are copied as saved, whatever dtype they run in."""
    source = Path(backbone.source.name)
    if not (is_bundle(source) and source.is_dir() and backbone.is_stored):
        backbone.save(folder)
        return
    for file in filter(Path.is_file, source.rglob("*")):
        copied = folder / file.relative_to(source)
        copied.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copied)  # Without its mode: the Hub's cache may be read-only.


def _with_hub_model(fit: Fit, base_model: str, token: Token) -> Fit:
    """`fit`, naming a Hub model, once that is checked to be the model that it was made for."""
    if not is_hub_id(base_model):
        raise InputError(f"base_model must be a Hub id, not the path {base_model}.")
    remote = backbone_of(base_model, LoadOptions(token=token, device="cpu"))
    fit.check_model(base_model, remote.fingerprint)
    return fit.named(remote.source.name, remote.source.revision)


@dataclass(frozen=True)
class _Contents:
    """What a push finds in its repository.

    `files` has each file's git hash. `snapshot` is a copy of the two configs that matter: the one
    at the top, and that of the fit with the same level and method.
    """

    repo_id: str
    files: dict[str, str]
    snapshot: Path

    @classmethod
    def read(cls, api: HfApi, repo_id: str, revision: str | None, fit: Fit) -> "_Contents":
        configs = [CONFIG, f"{FITS}/{fit.name}/{CONFIG}"]
        # Given a branch, a download that fails would fall back on an older commit in the cache.
        commit = api.model_info(repo_id, revision=revision).sha
        with quiet_downloads():
            root = Path(api.snapshot_download(repo_id, revision=commit, allow_patterns=configs))
        entries = api.list_repo_tree(repo_id, revision=commit, recursive=True)
        return cls(repo_id, {e.path: e.blob_id for e in entries if isinstance(e, RepoFile)}, root)

    @property
    def has_fits_only(self) -> bool:
        """Whether all else there is a document. Any other file may belong to a model."""
        ours = {CONFIG, PEFT_CONFIG, PEFT_WEIGHTS} if has_marker(self.snapshot) else set()
        others = (name for name in self.files.keys() - ours if not name.startswith(f"{FITS}/"))
        return all(map(_DOCUMENT.fullmatch, others))

    def check_replaceable(self, fit: Fit, with_model: bool = False) -> None:
        """Raise InputError if pushing `fit`, alone or inside its model, would harm another."""
        earlier = config_to_replace(self.snapshot / FITS / fit.name)
        is_beside_model = earlier is not None and earlier.weights == "."
        if with_model and has_marker(self.snapshot) and PEFT_CONFIG in self.files:
            problem = "holds a tuned fit, whose adapter transformers would apply to this model"
        elif earlier is None or (with_model and is_beside_model):  # A model goes with its fit.
            return
        elif is_beside_model and any(name.endswith(f"_Discount/{CONFIG}") for name in self.files):
            problem = "is an attached model, whose vectors this fit would change"
        elif not earlier.base_model.fingerprint.matches(fit.base_model.fingerprint):
            model = earlier.base_model.name or "a bundled one"
            problem = f"holds a {fit.name} fit for another model, {model}"
        else:
            return
        option = "" if with_model else ", or replace its fit with overwrite=True or --overwrite"
        raise InputError(
            f"{self.repo_id} {problem}, so nothing was published. "
            f"Push to another repository{option}."
        )


def _operations(
    contents: _Contents, folder: Path
) -> list[CommitOperationAdd | CommitOperationDelete]:
    """The additions and deletions that put one fit's folder into the repository."""
    prefix, present = f"{FITS}/{folder.name}/", contents.files
    local = filter(Path.is_file, sorted(folder.rglob("*")))
    files = {prefix + file.relative_to(folder).as_posix(): file for file in local}

    def may_go_on_top(name: str) -> bool:
        """Whether the top has no such file, or a copy of this fit's earlier one."""
        is_free = name not in present or present[name] == present.get(prefix + name)
        return is_free and prefix + name in files

    if may_go_on_top(CARD):
        files[CARD] = folder / CARD
    # transformers applies an adapter that lies beside a model, so a model's repository gets none.
    if contents.has_fits_only:
        files[CONFIG] = folder.parents[1] / CONFIG
        files[CONFIG].write_bytes(MARKER)
        if may_go_on_top(PEFT_WEIGHTS):
            files |= {name: folder / name for name in (PEFT_CONFIG, PEFT_WEIGHTS)}
    stale = [
        name
        for name in present
        if name.startswith(prefix)
        and name not in files
        and OWN_FILE.fullmatch(name.removeprefix(prefix).partition("/")[0])
    ]
    listing = "".join(f"\n  {name} ({file.stat().st_size:,} bytes)" for name, file in files.items())
    logger.warning("Publishing to %s:%s", contents.repo_id, listing)
    additions = [CommitOperationAdd(name, file) for name, file in files.items()]
    return [*additions, *map(CommitOperationDelete, stale)]


@contextmanager
def publishing(repo_id: str) -> Iterator[None]:
    """Turn the Hub's errors into ones that say that nothing was published."""
    # The Hub's client takes any Parquet file for a data set that is going to the wrong place.
    warnings.filterwarnings("ignore", "It seems that you are about to commit a data file .cosdisc/")
    with hub_errors(f"repository {repo_id}", "Nothing was published."):
        try:
            yield
        except RuntimeError as error:
            reason = first_line(error.__cause__ or error)
            raise InputError(f"The upload failed, and nothing was published: {reason}") from error


def _open_repository(
    api: HfApi, fit: Fit, repo_id: str, private: bool | None, exist_ok: bool
) -> str:
    """Create the repository if it is new, and return its full id.

    A counted table lists its corpus's words, so it becomes public only with `private=False`.
    """
    counted = fit.lexicon.counted
    hidden = True if counted and private is None else private
    repo_id = api.create_repo(repo_id, private=hidden, exist_ok=exist_ok).repo_id
    is_private = api.model_info(repo_id).private
    if private and not is_private:
        raise InputError(
            f"{repo_id} exists and is public, so nothing was published. "
            "Make it private on the Hub, or push to another repository."
        )
    if counted and private is None:
        if not is_private:
            raise InputError(
                f"{repo_id} is public, and the frequency table lists your corpus's words, so "
                "nothing was published. To publish them, give private=False or --public."
            )
        logger.warning(
            "%s is private, as its table lists your corpus's words. Its settings on the Hub can "
            "change that; private=False or --public makes a new repository public.",
            repo_id,
        )
    return repo_id


def open_for_attached_model(
    api: HfApi, fit: Fit, repo_id: str, private: bool | None, exist_ok: bool, revision: str | None
) -> None:
    """As `_open_repository`, and check that the model can go there without harming a fit."""
    repo_id = _open_repository(api, fit, repo_id, private, exist_ok)
    start = _starting_point(api, repo_id, revision)
    _Contents.read(api, repo_id, start, fit).check_replaceable(fit, with_model=True)


def _starting_point(api: HfApi, repo_id: str, revision: str | None) -> str | None:
    """`revision`, or None for a new branch, which starts from the main one."""
    return revision if revision and api.revision_exists(repo_id, revision) else None
