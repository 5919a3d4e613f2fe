"""The documents that a reranker has read most recently."""

import threading
from collections.abc import Iterable, Mapping

from cachetools import LRUCache

from hf_cosdisc.errors import InputError
from hf_cosdisc.integrations.retrieval.reading import Passage
from hf_cosdisc.runtime.forks import fork_safe

# For the objects around a passage's numbers.
_OVERHEAD = 2000
_LOCK = fork_safe(threading.RLock())


class PassageCache:
    """Safe to share among threads. A copy starts empty."""

    def __init__(self, megabytes: float) -> None:
        if not megabytes >= 0:
            raise InputError(f"cache_megabytes must be 0 or more, not {megabytes}.")
        self._megabytes = megabytes
        self._passages: LRUCache[tuple[str, str], Passage] = LRUCache(1e6 * megabytes, _bytes)

    def known(self, texts: Iterable[str], language: str) -> dict[str, Passage]:
        with _LOCK:
            return {text: own for text in texts if (own := self._passages.get((text, language)))}

    def add(self, passages: Mapping[str, Passage], language: str) -> None:
        with _LOCK:
            for text, own in passages.items():
                if _bytes(own) <= self._passages.maxsize:
                    self._passages[text, language] = own

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return PassageCache, (self._megabytes,)


def _bytes(passage: Passage) -> int:
    return passage.vector.nbytes + passage.pieces.vectors.nbytes + _OVERHEAD
