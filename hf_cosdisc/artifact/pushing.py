"""Publishing a saved fit on the Hub, in one commit."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.folder import CARD, OWN_FILE
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.hub import hub_errors

logger = logging.getLogger(__name__)


def push_folder(
    fit: Fit,
    folder: Path,
    repo_id: str,
    *,
    private: bool | None,
    token: str | bool | None,
    revision: str | None,
    create_pr: bool,
    commit_message: str | None,
) -> Any:
    """Upload one fit's folder, replacing that fit only. Returns the Hub's CommitInfo."""
    api, root = HfApi(token=token), folder.parent.parent
    prefix = folder.relative_to(root).as_posix()
    files = {f.relative_to(root).as_posix(): f for f in sorted(folder.rglob("*")) if f.is_file()}
    with publishing(repo_id):
        repo_id = open_repository(api, fit, repo_id, private, exist_ok=True)
        try:
            api.model_info(repo_id, revision=revision)
        except errors.RevisionNotFoundError:
            if create_pr or revision is None:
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
            commit_message=commit_message or f"Add the {folder.name} cosdisc fit",
            revision=revision,
            create_pr=create_pr,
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
    counted = not all(table.is_wordfreq for table in fit.lexicon.tables.values())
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
