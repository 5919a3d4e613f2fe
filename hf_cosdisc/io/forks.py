"""Safety under `fork`: a child must never inherit a lock that another thread holds."""

import functools
import os
import threading
from typing import TYPE_CHECKING, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):  # noqa: TID251
    """`functools.cached_property`, which before Python 3.12 holds a lock while it computes.

    Threads that ask at once may each compute the value. All of them get the first result.
    """

    if not TYPE_CHECKING:  # A type checker keeps the base class's overloads.

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def fork_safe(lock: "threading.RLock") -> "threading.RLock":
    """`lock`, which from now on every fork waits for. This lasts as long as the process."""
    if hasattr(os, "register_at_fork"):  # Windows does not fork.
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
