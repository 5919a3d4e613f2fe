"""Hidden states on disk, addressed by everything that they depend on."""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from huggingface_hub.constants import HF_HOME

logger = logging.getLogger(__name__)


def default_cache() -> Path:
    return Path(os.environ.get("COSDISC_CACHE") or Path(HF_HOME, "cosdisc"))


class StateCache:
    """One SQLite file for each exact model. It holds vectors and hashes, and no text.

    A cache that cannot be read or written costs time only.
    """

    def __init__(self, folder: Path, model: bytes) -> None:
        self._path, self._usable = folder / f"{model.hex()[:32]}.sqlite", True

    def fill(self, keys: Sequence[bytes], states: Sequence[np.ndarray]) -> list[int]:
        """Copy what is stored into `states`. Returns the numbers of the keys that are not there."""
        missing = set(range(len(keys)))
        with self._tolerant(), closing(self._connect()) as database:
            for number, key in enumerate(keys):
                query = "SELECT states FROM states WHERE key = ?"
                if row := database.execute(query, (_hashed(key),)).fetchone():
                    states[number].reshape(-1)[:] = np.frombuffer(row[0], np.float32)
                    missing.remove(number)
        return sorted(missing)

    def put(self, entries: Iterable[tuple[bytes, np.ndarray]]) -> None:
        if self._usable:
            rows = ((_hashed(key), states.tobytes()) for key, states in entries)
            with self._tolerant(), closing(self._connect()) as database, database:
                database.executemany("INSERT OR IGNORE INTO states VALUES (?, ?)", rows)

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, timeout=60)
        database.execute("CREATE TABLE IF NOT EXISTS states (key BLOB PRIMARY KEY, states BLOB)")
        return database

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._usable = False
            logger.warning("Going on without the cache at %s: %s", self._path, error)


def _hashed(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
