"""A cache of hidden states on disk, keyed by a hash of everything that they depend on."""

import hashlib
import logging
import math
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from huggingface_hub.constants import HF_HOME

from hf_cosdisc.errors import InputError

logger = logging.getLogger(__name__)

Cache = bool | str | Path
DEFAULT_GIGABYTES = 10
_FILE_PATTERN = "[0-9a-f]" * 32 + ".sqlite"
# SQLite's errors that say nothing of a file's content.
_NOT_DAMAGE = tuple(f"SQLITE_{name}" for name in ("BUSY", "LOCKED", "FULL", "CANTOPEN", "IOERR"))


def default_cache() -> Path:
    return Path(os.environ.get("COSDISC_CACHE") or Path(HF_HOME, "cosdisc"))


def cache_folder(cache: Cache) -> Path | None:
    """`cache` is a folder, True for the default one, or False."""
    return default_cache() if cache is True else Path(cache) if cache else None


def with_checksum(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(4)


def verified(stored: bytes) -> bytes | None:
    """The content that `with_checksum` was given, or None if it has been damaged since."""
    content = stored[:-4]
    return content if content and zlib.crc32(content).to_bytes(4) == stored[-4:] else None


def _max_bytes() -> float:
    """The most bytes that the cached states of all models may take."""
    given = os.environ.get("COSDISC_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        return 1e9 * float(given)
    except ValueError:
        raise InputError(f"COSDISC_CACHE_GB must be a number, not {given!r}.") from None


class StateCache:
    """One SQLite file for each exact model. It holds vectors and hashes, and no text.

    A cache that cannot be read or written costs time only, and what is damaged is made again.
    """

    def __init__(self, folder: Path, model_digest: bytes) -> None:
        self._path = folder / f"{model_digest.hex()[:32]}.sqlite"
        self._usable = True

    def fill(self, keys: Sequence[bytes], states: Sequence[np.ndarray]) -> list[int]:
        """Copy what is stored into `states`. Returns the numbers of the keys that are not there."""
        missing = set(range(len(keys)))
        with self._surviving_errors(), closing(self._connect()) as database:
            for number, key in enumerate(map(_hashed, keys)):
                query = "SELECT CAST(states AS BLOB) FROM states WHERE key = ?"
                (stored,) = database.execute(query, (key,)).fetchone() or (None,)
                # An entry repeats its key, since a damaged index may lead to another's.
                if (entry := verified(stored or b"")) and entry.startswith(key):
                    states[number].reshape(-1)[:] = np.frombuffer(entry[len(key) :], np.float32)
                    missing.remove(number)
            self._path.touch()
        return sorted(missing)

    def put(self, entries: Iterable[tuple[bytes, np.ndarray]]) -> None:
        if self._usable:
            hashed = ((_hashed(key), states.tobytes()) for key, states in entries)
            rows = ((key, with_checksum(key + states)) for key, states in hashed)
            with self._surviving_errors(), closing(self._connect()) as database, database:
                database.executemany("INSERT OR REPLACE INTO states VALUES (?, ?)", rows)

    def trim(self) -> None:
        """Past the limit, drop the models used longest ago, and then this one's oldest states."""
        with self._surviving_errors():
            files = sorted(self._path.parent.glob(_FILE_PATTERN), key=lambda f: f.stat().st_mtime)
            excess = sum(file.stat().st_size for file in files) - _max_bytes()
            for file in files:
                if excess > 0 and file != self._path:
                    excess -= file.stat().st_size
                    file.unlink()
            if excess > 0:
                with closing(self._connect()) as database, database:
                    (count,) = database.execute("SELECT count(*) FROM states").fetchone()
                    fraction = excess / self._path.stat().st_size + 0.1
                    oldest = "SELECT rowid FROM states ORDER BY rowid LIMIT ?"
                    query = f"DELETE FROM states WHERE rowid IN ({oldest})"
                    database.execute(query, (math.ceil(fraction * count),))

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, timeout=60)
        database.execute("PRAGMA auto_vacuum = FULL")  # So that the file shrinks with its rows.
        database.execute("CREATE TABLE IF NOT EXISTS states (key BLOB PRIMARY KEY, states BLOB)")
        return database

    @contextmanager
    def _surviving_errors(self) -> Iterator[None]:
        """Log a failure of the cache and go on. A damaged file is deleted, to start again."""
        try:
            yield
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:  # SQLite may quote the file.
            code = getattr(error, "sqlite_errorname", "")
            if not isinstance(error, OSError) and not code.startswith(_NOT_DAMAGE):
                with suppress(OSError):
                    self._path.unlink()
                    logger.warning("The cache at %s was damaged, and starts again.", self._path)
                    return
            self._usable = False
            logger.warning("Going on without the cache at %s: %s", self._path, error)


def _hashed(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
