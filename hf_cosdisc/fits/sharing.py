"""Saving a fit with its card, and pushing it to the Hub."""

import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, errors

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import LoadOptions, Token
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.fits.card import render_card
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.format import CARD, OWN_FILE, is_bundle, write_fit
from hf_cosdisc.fits.resolve import backbone_of
from hf_cosdisc.io.hub import hub_errors, is_hub_id

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

logger = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class Push:
    """Where a fit goes and how. Each is as `CosDisc.push_to_hub` describes it."""

    repo_id: str
    private: bool | None
    token: Token
    revision: str | None
    create_pr: bool
    commit_message: str | None


def push(
    fit: Fit, bundled: Backbone | None, base_model: str | None, licence: str | None, to: Push
) -> CommitInfo:
    """All is checked and written before the repository is touched."""
    if base_model is not None:
        if not is_hub_id(base_model):
            raise InputError(f"base_model must be a Hub id, not the path {base_model}.")
        remote = backbone_of(base_model, LoadOptions(token=to.token, device="cpu"))
        fit.check_model(base_model, remote.fingerprint)
        fit = fit.named(remote.source.name, remote.source.revision)
    elif not bundled and not fit.hub_model:
        raise InputError(
            "This fit is for a local model, which others cannot load. Pass base_model= with "
            "its Hub id, or include_weights=True to publish its weights too."
        )
    with tempfile.TemporaryDirectory() as root:
        card = render_card(fit, to.repo_id, licence)
        return _upload(fit, write(fit, bundled, Path(root), card, overwrite=False), to)


def _upload(fit: Fit, folder: Path, to: Push) -> CommitInfo:
    """Upload one fit's folder, replacing that fit only."""
    api, root, revision = HfApi(token=to.token), folder.parent.parent, to.revision
    prefix = folder.relative_to(root).as_posix()
    files = {f.relative_to(root).as_posix(): f for f in sorted(folder.rglob("*")) if f.is_file()}
    with publishing(to.repo_id):
        repo_id = open_repository(api, fit, to.repo_id, to.private, exist_ok=True)
        try:
            api.model_info(repo_id, revision=revision)
        except errors.RevisionNotFoundError:
            if to.create_pr or revision is None:
                raise
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        present = api.list_repo_files(repo_id, revision=revision)
        if CARD not in present or _card_is_this_fits(api, repo_id, revision, prefix, present):
            files[CARD] = folder / CARD
        stale = [
            name
            for name in present
            if name.startswith(f"{prefix}/")
            and name not in files
            and OWN_FILE.fullmatch(name.removeprefix(f"{prefix}/").partition("/")[0])
        ]
        listing = "".join(f"\n  {name} ({f.stat().st_size:,} bytes)" for name, f in files.items())
        logger.warning("Publishing to %s:%s", repo_id, listing)
        operations: list[Any] = [CommitOperationAdd(name, file) for name, file in files.items()]
        return api.create_commit(
            repo_id,
            operations + [CommitOperationDelete(name) for name in stale],
            commit_message=to.commit_message or f"Add the {folder.name} cosdisc fit",
            revision=revision,
            create_pr=to.create_pr,
        )


@contextmanager
def publishing(repo_id: str) -> Iterator[None]:
    """Say what a failed push means."""
    # The Hub's client takes any Parquet file for a data set that is going to the wrong place.
    warnings.filterwarnings("ignore", "It seems that you are about to commit a data file .cosdisc/")
    with hub_errors(f"repository {repo_id}", "Nothing was published."):
        try:
            yield
        except RuntimeError as error:
            reason = first_line(error.__cause__ or error)
            raise InputError(f"The upload failed, and nothing was published: {reason}") from error


def open_repository(
    api: HfApi, fit: Fit, repo_id: str, private: bool | None, exist_ok: bool
) -> str:
    """Create the repository if it is new, and return its full id.

    A counted table lists its corpus's words, so with one, a new repository is private by default.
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
    if counted and private is None and is_private:
        logger.warning(
            "%s is private, as its table lists your corpus's words. Its settings on the Hub can "
            "change that; private=False or --public makes a new repository public.",
            repo_id,
        )
    return repo_id


def _card_is_this_fits(
    api: HfApi, repo_id: str, revision: str | None, prefix: str, present: list[str]
) -> bool:
    """Whether the repository's card is still the copy that an earlier push of this fit made."""
    if f"{prefix}/{CARD}" not in present:
        return False
    paths = (api.hf_hub_download(repo_id, n, revision=revision) for n in (CARD, f"{prefix}/{CARD}"))
    return len({Path(path).read_bytes() for path in paths}) == 1


class Shareable:
    backbone: Backbone
    fit: Fit

    def save_pretrained(
        self, folder: str | Path, *, include_weights: bool = False, overwrite: bool = False
    ) -> Path:
        """Save the fit, its frequency tables and its card.

        Args:
            folder: Where to save. Other fits and files there are left alone.
            include_weights: Bundle the base model. One that exists only in memory, or came in a
                bundle, is always bundled.
            overwrite: Replace a fit of this level and method even if it is another model's.

        Returns:
            The fit's own folder, `folder`/cosdisc/<level>-<method>.

        Example:
            >>> model.save_pretrained("my-fit")
        """

        return save(self._fit_to_share(), self.backbone, Path(folder), include_weights, overwrite)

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
    ) -> "CommitInfo":
        """Publish the fit, its frequency tables and its card in one commit, and log the files.

        Args:
            repo_id, token, revision, create_pr, commit_message: As elsewhere on the Hub.
            private: By default, a new repository is private if a table is counted from a corpus.
            include_weights, base_model: The fit of a local model needs one of these: its weights
                go along, or it names its Hub id.
            license: The Hub's id of a licence. By default, that of the training data.

        Returns:
            The commit, with its URL.

        Example:
            >>> model.push_to_hub("me/my-fit")
        """

        to = Push(repo_id, private, token, revision, create_pr, commit_message)
        bundled = self.backbone if include_weights else None
        return push(self._fit_to_share(), bundled, base_model, license, to)

    def _fit_to_share(self) -> Fit:
        """The fit, without its model's name if loading that name would give another model."""
        record, backbone = self.fit.base_model, self.backbone
        is_this_model = record.name == backbone.source.name and record.fingerprint.matches(
            backbone.fingerprint
        )
        return self.fit.named("") if is_this_model and not backbone.is_stored else self.fit
