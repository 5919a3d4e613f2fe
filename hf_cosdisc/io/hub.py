"""Telling a Hub id from a path, and the Hub's failures in a user's terms."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.io.tables import TABLE_ENDINGS
from hf_cosdisc.io.terminal import no_bars_in_logs

HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")
_FILE_ENDINGS = (*TABLE_ENDINGS, ".txt", ".data", ".gold", ".xls", ".xlsx", ".gz", ".zip")


def is_hub_id(name: str | Path) -> bool:
    """Whether `name` is meant for the Hub. Anything that looks like a path is not."""
    if not isinstance(name, str) or not HUB_ID.fullmatch(name):
        return False
    return not Path(name).exists() and not name.lower().endswith(_FILE_ENDINGS)


def split_configuration(name: str) -> tuple[str, str]:
    """The two parts of "owner/name:configuration". A Windows path's drive is neither."""
    hub_id, _, configuration = name.partition(":")
    return (name, "") if len(hub_id) == 1 else (hub_id, configuration)


@contextmanager
def hub_errors(what: str, outcome: str = "") -> Iterator[None]:
    """Turn a failed Hub request about `what` into a FileNotFoundError or an InputError.

    For an upload, `outcome` says what became of it, and is added to the message.
    """
    try:
        with no_bars_in_logs("huggingface_hub"):  # Every request to the Hub passes through here.
            yield
    except Exception as error:
        if translated := _translated(error, what, outcome):
            raise translated from error
        raise


@contextmanager
def quiet_downloads() -> Iterator[None]:
    """Hide the client's bars and notices, while looking for small files that may not be there."""
    utils: Any = import_module("huggingface_hub.utils")
    logger = logging.getLogger("huggingface_hub")
    level, had_bars = logger.level, not utils.are_progress_bars_disabled()
    logger.setLevel(logging.ERROR)
    if had_bars:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        logger.setLevel(level)
        if had_bars:
            utils.enable_progress_bars()


def _translated(error: Exception, what: str, outcome: str) -> Exception | None:
    from huggingface_hub import errors

    if isinstance(error, InputError):
        return None
    status = status_of(error)
    if outcome and status in (401, 403):
        return InputError(
            f"The Hub refused the token for the {what} ({status}). {outcome} "
            "Give a token with write access, or run: hf auth login"
        )
    if isinstance(error, errors.GatedRepoError):
        return InputError(f"The {what} is gated. Ask for access, then run: hf auth login")
    if isinstance(error, errors.RevisionNotFoundError):
        return FileNotFoundError(f"The {what} has no such revision on the Hub. {outcome}".strip())
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return FileNotFoundError(
            f"The {what} was not found, as a folder or on the Hub. "
            "Check the name; if it is private, run: hf auth login"
        )
    if status in (401, 403):
        return FileNotFoundError(
            f"The Hub refused access to the {what} ({status}). Give a token that may read it "
            "(hf auth login), or check any proxy or mirror in HF_ENDPOINT."
        )
    if status and (status == 429 or status >= 500):
        message = f"The Hub is busy or failing ({status}). {outcome} Try the {what} again later."
        return (InputError if outcome else FileNotFoundError)(" ".join(message.split()))
    if type(error) is ConnectionError:  # Xet, which moves the large files, raises no other kind.
        return InputError(
            f"A transfer for the {what} failed: {first_line(error)} {outcome} Try again, and if "
            "a proxy or firewall is in the way, set HF_HUB_DISABLE_XET=1."
        )
    # In huggingface_hub 0.36, a file that is not cached counts as an HTTP error too.
    not_cached = isinstance(error, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled)
    if isinstance(error, errors.HfHubHTTPError | errors.HFValidationError) and not not_cached:
        return InputError(f"The Hub refused the {what}: {first_line(error)} {outcome}".strip())
    # The HTTP client's package differs between releases of huggingface_hub.
    cut_off = type(error).__module__.startswith(("http", "requests"))
    if cut_off or not_cached:
        if outcome:
            return InputError(f"The Hub could not be reached: {first_line(error)} {outcome}")
        return FileNotFoundError(
            f"The {what} was not found: it is not a folder, it is not cached, and the Hub did "
            "not supply it. Check the name and the connection."
        )
    return None


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind an error. The client wraps some refusals as missing files."""
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(getattr(error, "response", None), "status_code", None)
