"""Putting the names of periods in order of time."""

import re
from collections.abc import Iterable

from hf_cosdisc.errors import InputError, excerpt

_MONTH = re.compile(
    r"\b(?:(jan(?:uary)?)|(feb(?:ruary)?)|(mar(?:ch)?)|(apr(?:il)?)|(may)|(june?)|(july?)"
    r"|(aug(?:ust)?)|(sep(?:t|tember)?)|(oct(?:ober)?)|(nov(?:ember)?)|(dec(?:ember)?))(?![a-z])",
    re.IGNORECASE,
)
_EARLY = ("before", "pre", "early", "earlier", "old", "older", "past")
_LATE = ("after", "post", "late", "later", "new", "newer", "present")
_YEAR = re.compile(r"(?<!\d)(\d{4})(?!\d)")
_NUMBER = re.compile(r"\d{1,18}")
_SHORT_DATE = re.compile(r"\d\d?[-/]\d\d?|\d\d?([-/.])\d\d?\1\d\d|'?\d0'?s")


def in_time_order(periods: Iterable[str]) -> list[str]:
    """The distinct names, earliest first. Those that tell no time, such as genres, stay in order.

    Raises InputError for dates whose order depends on how they are read.
    """
    names = list(dict.fromkeys(periods))
    if len(names) < 2:
        return names
    if all(name.lower() in _EARLY + _LATE for name in names):
        return sorted(names, key=lambda name: name.lower() in _LATE)
    if all(re.fullmatch(r"-?\d+(\.\d)?", name) for name in names):
        return sorted(names, key=float)
    if all(map(_YEAR.search, names)):
        readings = [{name: _date(name, first) for name in names} for first in ("day", "month")]
        possible = (dates for dates in readings if _are_comparable(list(dates.values())))
        orders = {tuple(sorted(names, key=dates.__getitem__)) for dates in possible}
        if len(orders) == 1:
            return list(orders.pop())
    elif _are_decades_of_one_century(names) or not all(map(_lacks_its_year, names)):
        return sorted(names, key=_count) if all(map(_NUMBER.search, names)) else names
    raise InputError(
        f"The order of the periods {excerpt(', '.join(names), 100)} depends on how they are read. "
        "Write them in numbers with the whole year first, as in 2019-12-03 or 1990s."
    )


def _date(name: str, first: str) -> list[int]:
    """The year, and then the month and day, or whatever else divides the year.

    `first` is what stands first in a date such as 01/02/2020: "day" or "month". The result is
    empty if there is then no such month.
    """
    before, year, after = _YEAR.split(name, maxsplit=1)
    month = _MONTH.search(name)
    named = [month.lastindex] if month and month.lastindex else []
    leading = _numbers(before)[:: -1 if first == "day" else 1]
    if len(leading) == 2 and leading[0] > 12:
        return []
    return [int(year), *named, *leading, *_numbers(after)]


def _are_comparable(dates: list[list[int]]) -> bool:
    """Whether all are dates, and those of one year have the same parts."""
    shapes = {(date[0], len(date)) for date in dates if date}
    return all(dates) and len(shapes) == len({year for year, _ in shapes})


def _lacks_its_year(name: str) -> bool:
    return bool(_SHORT_DATE.fullmatch(name) or _MONTH.search(name))


def _are_decades_of_one_century(names: list[str]) -> bool:
    """As "60s" and "80s" are. "90s" and "10s" may not be."""
    are_decades = all(re.fullmatch(r"'?\d0'?s", name) for name in names)
    return are_decades and len({_numbers(name)[0] <= 20 for name in names}) == 1


def _count(name: str) -> list[int]:
    """The numbers in a name such as "t2" or "9th century", which count down before Christ."""
    sign = -1 if re.search(r"\bBCE?\b", name) else 1
    return [sign * number for number in _numbers(name)]


def _numbers(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))
