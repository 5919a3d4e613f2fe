"""Telling a Hub id from a path, and the Hub's failures in a user's terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_cosdisc.errors import InputError, first_line

_FILE_ENDING = r"\.(csv|tsv|txt|jsonl?|data|gold|parquet|xlsx?|gz|zip)$"


def is_hub_id(name: str | Path) -> bool:
    """Whether `name` is meant for the Hub. Anything that looks like a path is not."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        return False
    return not Path(name).exists() and not re.search(_FILE_ENDING, name, re.IGNORECASE)


@contextmanager
def hub_errors(what: str) -> Iterator[None]:
    """Turn a failed Hub request about `what` into a FileNotFoundError or an InputError."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise InputError(f"The {what} is gated. Ask for access, then: hf auth login") from error
    except errors.RevisionNotFoundError as error:
        raise FileNotFoundError(f"The {what} has no such revision on the Hub.") from error
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError) as error:
        raise FileNotFoundError(
            f"The {what} was not found, as a folder or on the Hub. "
            "Check the name; if it is private, run: hf auth login"
        ) from error
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise FileNotFoundError(
            f"The {what} was not found: it is not a folder, it is not cached, and the Hub did "
            "not supply it. Check the name and the connection."
        ) from error
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise InputError(f"The Hub refused the {what}: {first_line(error)}") from error
