"""Saving a fit with its card, and pushing it to the Hub.

A push is one commit, which uploads these files into `cosdisc/<level>-<method>/`:

- `config.json`, with the parameters, any prompt and stop words, the names of the training files
  and the validation scores;
- `README.md`, the card;
- `transform-….safetensors` and `adapter-….safetensors`, if the fit has them;
- `frequencies-<language>-….parquet` for each table, also wordfreq's: words and their counts;
- `model-…/`, the base model, only with `include_weights=True`.

The card also becomes the repository's README, if there is none or it is this fit's earlier card.
Any fit of this level and method there is replaced, and stays in the repository's history. No
training text is uploaded, and nothing else there changes.

An attached model is different: its `push_to_hub`, in `integrations/sentence_model.py`, is
sentence-transformers' own, and uploads the whole model with the fit inside.
"""

import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, errors

from hf_cosdisc.encoder.backbone import LoadedModel
from hf_cosdisc.encoder.loading import LoadOptions, Token
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.fits.card import render_card
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.format import CARD, FITS, OWN_FILE, is_bundle, write_fit
from hf_cosdisc.fits.resolve import backbone_of
from hf_cosdisc.io.hub import hub_errors, is_hub_id

logger = logging.getLogger(__name__)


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
            include_weights: Bundle the base model. One that exists only in memory, or came in a
                bundle, is always bundled.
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
    ) -> CommitInfo:
        """Publish the fit, its frequency tables and its card in one commit, and log the files.

        Args:
            repo_id, token, revision, create_pr, commit_message: As elsewhere on the Hub.
            private: If a table is counted from a corpus, a new repository is private by default,
                and a public one needs `private=False`.
            include_weights, base_model: The fit of a local model needs one of these: its weights
                go along, or it names its Hub id.
            license: The Hub's id of a licence. By default, that of the training data.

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
        card = render_card(fit, repo_id, license)
        with tempfile.TemporaryDirectory() as root:
            # All is checked and written before the repository is touched.
            folder = _write(fit, bundled, Path(root), card, overwrite=False)
            with publishing(repo_id):
                repo_id = open_repository(api, fit, repo_id, private, exist_ok=True)
                _ensure_branch(api, repo_id, revision, create_pr)
                return api.create_commit(
                    repo_id,
                    _operations(api, repo_id, revision, folder),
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


def _ensure_branch(api: HfApi, repo_id: str, revision: str | None, create_pr: bool) -> None:
    try:
        api.model_info(repo_id, revision=revision)
    except errors.RevisionNotFoundError:
        if create_pr or revision is None:
            raise
        api.create_branch(repo_id, branch=revision, exist_ok=True)


def _operations(
    api: HfApi, repo_id: str, revision: str | None, folder: Path
) -> list[CommitOperationAdd | CommitOperationDelete]:
    """The additions and deletions that put one fit's folder into the repository."""
    prefix = f"{FITS}/{folder.name}/"
    local = filter(Path.is_file, sorted(folder.rglob("*")))
    files = {prefix + file.relative_to(folder).as_posix(): file for file in local}
    present = api.list_repo_files(repo_id, revision=revision)

    def download(name: str) -> bytes:
        return Path(api.hf_hub_download(repo_id, name, revision=revision)).read_bytes()

    # The repository's card is replaced only while it is a copy of this fit's earlier card.
    if CARD not in present or (
        prefix + CARD in present and download(CARD) == download(prefix + CARD)
    ):
        files[CARD] = folder / CARD
    stale = [
        name
        for name in present
        if name.startswith(prefix)
        and name not in files
        and OWN_FILE.fullmatch(name.removeprefix(prefix).partition("/")[0])
    ]
    listing = "".join(f"\n  {name} ({file.stat().st_size:,} bytes)" for name, file in files.items())
    logger.warning("Publishing to %s:%s", repo_id, listing)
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


def open_repository(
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
