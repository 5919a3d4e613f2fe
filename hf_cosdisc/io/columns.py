"""Which column of a table holds what.

Every reader follows one rule: a column gets a role from the user, or from a name that can mean
nothing else. Where that leaves a choice, the error lists the columns and the option to copy.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hf_cosdisc.errors import InputError, excerpt

# The user's column, or columns, for some roles. An empty name leaves a role unfilled.
Columns: TypeAlias = Mapping[str, str | Sequence[str] | None]


def column_key(name: object) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


@dataclass(frozen=True)
class Role:
    """The names of a role's column, as patterns for a whole `column_key`.

    A column that matches `names` has the role. If none does, one that matches `synonyms` has it.
    A role for `several` columns takes all that match, such as reference1 and reference2.
    """

    names: str
    synonyms: str = "(?!)"
    required: bool = False
    several: bool = False

    def matches(self, columns: Iterable[str]) -> list[str]:
        by_name = [name for name in columns if re.fullmatch(self.names, column_key(name))]
        by_synonym = [name for name in columns if re.fullmatch(self.synonyms, column_key(name))]
        return by_name + by_synonym if self.several else by_name or by_synonym

    def leaves_a_choice(self, matches: Sequence[str]) -> bool:
        if not self.several:
            return len(matches) > 1
        keys = list(map(column_key, matches))
        has_synonym = any(re.fullmatch(self.synonyms, key) for key in keys)
        return has_synonym and len({key[:3] for key in keys}) > 1


class Roles:
    """The roles of one kind of table, with the columns that the user has `named` for them."""

    def __init__(self, roles: Mapping[str, Role], named: Columns | None = None) -> None:
        self.roles = roles
        self.required = [name for name, role in roles.items() if role.required]
        self.named: dict[str, list[str]] = {}
        self._assignments: dict[tuple[str, ...], dict[str, list[str]]] = {}
        for given, columns in (named or {}).items():
            role = self._role_called(given)
            listed = [columns] if columns is None or isinstance(columns, str) else columns
            self.named.setdefault(role, []).extend(filter(None, listed))
            if len(self.named[role]) > 1 and not roles[role].several:
                raise InputError(f"Name one column for {role}, not {_listing(self.named[role])}.")

    def missing(self, columns: Sequence[str]) -> list[str]:
        """The required roles that none of `columns` could have."""
        candidates = self._candidates(columns)
        return [role for role in self.required if role not in candidates]

    def assign(self, columns: Sequence[str], source: object = "The table") -> dict[str, list[str]]:
        """The columns of each role that is filled. Raises InputError for anything left open."""
        keys = set(map(column_key, columns))
        for role, names in self.named.items():
            if absent := [name for name in names if column_key(name) not in keys]:
                raise InputError(
                    f"{source} has no column {absent[0]!r} for {role}. {column_listing(columns)}"
                )
        return self._assign(columns, source)

    def cells(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """A row's cells by role, with a list of cells for a role of several columns."""
        return {
            role: [row[name] for name in names] if self.roles[role].several else row[names[0]]
            for role, names in self.of_row(row).items()
        }

    def of_row(self, row: Mapping[str, Any]) -> dict[str, list[str]]:
        """As `assign`, for one row: those of a JSON file may differ in their fields."""
        columns = tuple(row)
        if columns not in self._assignments:
            self._assignments[columns] = self._assign(columns, "the row")
        return self._assignments[columns]

    def unused(self, columns: Sequence[str]) -> list[str]:
        used = {name for names in self._candidates(columns).values() for name in names}
        return [name for name in columns if name not in used]

    def _assign(self, columns: Sequence[str], source: object) -> dict[str, list[str]]:
        candidates = self._candidates(columns)
        if missing := self.missing(columns):
            raise InputError(
                f"{source} has no column for {' and '.join(missing)}. {column_listing(columns)} "
                + how_to_name(dict.fromkeys(missing, "NAME"))
            )
        for role, names in candidates.items():
            if role not in self.named and self.roles[role].leaves_a_choice(names):
                raise InputError(
                    f"{source} has several columns that could be the {role}: {_listing(names)}. "
                    + how_to_name({role: names[0]})
                )
        return candidates

    def _candidates(self, columns: Sequence[str]) -> dict[str, list[str]]:
        by_key = {column_key(name): name for name in columns}
        candidates = {}
        for role, names in self.named.items():
            spelled = [name if name in columns else by_key.get(column_key(name)) for name in names]
            candidates[role] = [name for name in spelled if name is not None]
        taken = {name for names in candidates.values() for name in names}
        taken_keys = set(map(column_key, taken))
        free = [name for name in columns if column_key(name) not in taken_keys]
        for name, role_names in self.roles.items():
            candidates.setdefault(name, role_names.matches(free))
        return {role: names for role, names in candidates.items() if names}

    def _role_called(self, given: str) -> str:
        """A role may also be called by a name of its column, such as "lemma" for "word"."""
        if given in self.roles:
            return given
        for name, role in self.roles.items():
            if role.matches([given]):
                return name
        raise InputError(
            f"Unknown role for a column {given!r}. Choose from: {', '.join(self.roles)}."
        )


def column_listing(columns: Sequence[str]) -> str:
    return f"The columns are {_listing(columns)}." if columns else "It has no columns."


def how_to_name(columns: Mapping[str, str]) -> str:
    """The option that gives these columns their roles, for the shell and for Python."""
    option = shlex.quote(",".join(f"{role}={name}" for role, name in columns.items()))
    return f"Say which to read, as in --columns {option} or columns={dict(columns)!r}."


def _listing(columns: Sequence[str]) -> str:
    more = f" and {len(columns) - 40} more" if len(columns) > 40 else ""
    return ", ".join(map(excerpt, columns[:40])) + more
