"""Publishing a saved fit on the Hub, in one commit."""

import logging
import warnings
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors

from hf_cosdisc.artifact.folder import CARD, OWN_FILE
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.hub import hub_errors

logger = logging.getLogger(__name__)


def push_folder(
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
    with hub_errors(f"repository {repo_id}", "Nothing was published."):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        try:
            info = api.model_info(repo_id, revision=revision)
        except errors.RevisionNotFoundError:
            if create_pr or revision is None:
                raise
            api.create_branch(repo_id, branch=revision, exist_ok=True)
            info = api.model_info(repo_id, revision=revision)
        if private and info.private is False:
            raise InputError(
                f"{repo_id} exists and is public, so nothing was published. "
                "Make it private on the Hub, or push to another repository."
            )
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
        expect_tables()
        try:
            return api.create_commit(
                repo_id,
                operations + [CommitOperationDelete(name) for name in stale],
                commit_message=commit_message or f"Add the {folder.name} cosdisc fit",
                revision=revision,
                create_pr=create_pr,
            )
        except RuntimeError as error:
            reason = first_line(error.__cause__ or error)
            raise InputError(f"The upload failed, and nothing was published: {reason}") from error


def expect_tables() -> None:
    """The Hub's client takes any Parquet file for a data set that is going to the wrong place."""
    warnings.filterwarnings("ignore", "It seems that you are about to commit a data file .cosdisc/")


def _card_is_this_fits(
    api: HfApi, repo_id: str, revision: str | None, prefix: str, present: list[str]
) -> bool:
    """Whether the repository's card is still the copy that an earlier push of this fit made."""
    if f"{prefix}/{CARD}" not in present:
        return False
    paths = (api.hf_hub_download(repo_id, n, revision=revision) for n in (CARD, f"{prefix}/{CARD}"))
    return len({Path(path).read_bytes() for path in paths}) == 1
