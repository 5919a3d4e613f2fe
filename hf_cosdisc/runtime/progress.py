"""Progress bars, on standard error."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm
from tqdm.std import TqdmDefaultWriteLock

from hf_cosdisc.runtime.forks import fork_safe

fork_safe(TqdmDefaultWriteLock.th_lock)  # Every bar takes it, even one that is not shown.


def progress(
    label: str, items: Iterable[Any] | None = None, total: int | None = None, unit: str = "it"
) -> Any:
    """A tqdm bar that shows once work has lasted two seconds, in the first process only."""
    options: dict[str, Any] = {} if os.environ.get("RANK", "0") == "0" else {"disable": True}
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(items, label, total, False, unit=unit, delay=2, mininterval=interval, **options)
