"""Hidden states on disk, addressed by everything that they depend on."""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import torch
from huggingface_hub.constants import HF_HOME
from torch import Tensor

from hf_cosdisc.encoding.batches import Reading

logger = logging.getLogger(__name__)


def default_cache() -> Path:
    return Path(os.environ.get("COSDISC_CACHE") or Path(HF_HOME, "cosdisc"))


class StateCache:
    """One SQLite file for each exact model. It holds vectors and hashes, and no text.

    A cache that cannot be read or written costs time only.
    """

    def __init__(self, folder: Path, model: bytes, layers: Sequence[int], token_type: int) -> None:
        self._path = folder / f"{model.hex()[:32]}.sqlite"
        self._setting = (tuple(layers), token_type)
        self._usable = True

    def get(self, readings: Sequence[Reading]) -> list[Tensor | None]:
        """Each reading's states, flat, or None where they are not stored."""
        try:
            with closing(self._connect()) as database:
                query = "SELECT states FROM states WHERE key = ?"
                rows = (database.execute(query, (self._key(r),)).fetchone() for r in readings)
                return [
                    torch.frombuffer(bytearray(row[0]), dtype=torch.float32) if row else None
                    for row in rows
                ]
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)
            return [None] * len(readings)

    def put(self, entries: Iterable[tuple[Reading, Tensor]]) -> None:
        if not self._usable:
            return
        rows = ((self._key(reading), states.numpy().tobytes()) for reading, states in entries)
        try:
            with closing(self._connect()) as database, database:
                database.executemany("INSERT OR IGNORE INTO states VALUES (?, ?)", rows)
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, timeout=60)
        database.execute("CREATE TABLE IF NOT EXISTS states (key BLOB PRIMARY KEY, states BLOB)")
        return database

    def _key(self, reading: Reading) -> bytes:
        pooling = None if reading.positions is None else (*reading.positions, *reading.weights)
        return hashlib.sha256(repr((self._setting, reading.ids, pooling)).encode()).digest()

    def _give_up(self, error: Exception) -> None:
        self._usable = False
        logger.warning("Going on without the cache at %s: %s", self._path, error)
