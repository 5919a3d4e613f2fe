"""Putting dates into bins, and periods' names in order of time."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

from hf_cosdisc.errors import InputError, excerpt

# Each month has a group of its own, so the group that matched is the month's number.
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
_WIDTH = re.compile(r"([1-9]\d{0,3}) ?(?:y|years?|(m|months?)|(d|days?))?", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.]?(\d\d)(?:[-/.]?(\d\d))?(?:[T ].*)?")
_BARE_YEAR = re.compile(r"^(-?\d{1,4})(?:\.0)?$")  # pandas has 1990.0 in a column with gaps.
_TIME_ZONE = re.compile(r" [-+][01]\d[03]0\b")


class Bins:
    """Gives each date its period: a bin of `width`, or with None the date as it is written.

    A width is a number of years, or a text such as "6 months" or "7d". Bins start at multiples of
    it, as decades, quarters and weeks do, so they do not depend on the data.
    """

    def __init__(self, width: int | str | None) -> None:
        self.width = width
        self._starts: dict[str, int] = {}
        if width is not None:
            if not (match := _WIDTH.fullmatch(str(width).strip())):
                raise InputError(
                    'The bin width is a whole number of years, or a text such as "6 months" or '
                    f'"7 days", not {excerpt(width)}.'
                )
            self._size = int(match[1])
            self._unit = "month" if match[2] else "day" if match[3] else "year"

    def period(self, cell: object) -> str:
        """The name of the period, or "" for an empty cell."""
        written = str(cell).strip()
        if written in ("", "None", "nan", "NaT", "<NA>"):
            return ""
        if self.width is None:
            return written.removesuffix(".0") if _BARE_YEAR.match(written) else written
        start = self._count(written) // self._size * self._size
        first, last = self._written(start), self._written(start + self._size - 1)
        link = "-" if first.isdigit() else " to "
        name = first if first == last else f"{first}{link}{last}"
        self._starts[name] = start
        return name

    def in_order(self, periods: Iterable[str]) -> list[str]:
        """The distinct names that `period` gave, earliest first."""
        if self.width is None:
            return in_time_order(periods)
        return sorted(set(periods), key=self._starts.__getitem__)

    def _count(self, written: str) -> int:
        """The date in years, months or days since the calendar began, which was on a Monday."""
        if match := _YEAR_FIRST.fullmatch(written):
            with suppress(ValueError):
                day = date(int(match[1]), int(match[2]), int(match[3] or 1))
                counts = {"year": day.year, "month": 12 * day.year + day.month - 1}
                if match[3] or self._unit in counts:
                    return counts.get(self._unit, day.toordinal() - 1)
        years = _BARE_YEAR.findall(written) or _YEAR.findall(_TIME_ZONE.sub("", written))
        if self._unit == "year" and len(years) == 1:
            return int(years[0])
        raise InputError(
            f"cannot tell the {self._unit} of {excerpt(written)}. Write dates as in 2019-12-03."
        )

    def _written(self, count: int) -> str:
        if self._unit == "month":
            return f"{count // 12}-{count % 12 + 1:02}"
        last_day = date.max.toordinal()
        return str(count if self._unit == "year" else date.fromordinal(min(count + 1, last_day)))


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
        orders = set()
        for day_first in True, False:
            dates = {name: _date(name, day_first) for name in names}
            if _are_comparable(list(dates.values())):
                orders.add(tuple(sorted(names, key=dates.__getitem__)))
        if len(orders) == 1:
            return list(orders.pop())
    elif _are_decades_of_one_century(names) or not all(map(_lacks_its_year, names)):
        return sorted(names, key=_signed_numbers) if all(map(_NUMBER.search, names)) else names
    raise InputError(
        f"The order of the periods {excerpt(', '.join(names), 100)} depends on how they are read. "
        "Write them in numbers with the whole year first, as in 2019-12-03 or 1990s."
    )


def _date(name: str, day_first: bool) -> list[int]:
    """The year, and then the month and day, or whatever else divides the year.

    `day_first` says how to read a date such as 01/02/2020. The result is empty if that reading
    gives no real month.
    """
    before, year, after = _YEAR.split(name, maxsplit=1)
    month = _MONTH.search(name)
    month_number = [month.lastindex] if month and month.lastindex else []
    leading = _numbers(before)[::-1] if day_first else _numbers(before)
    if len(leading) == 2 and leading[0] > 12:
        return []
    return [int(year), *month_number, *leading, *_numbers(after)]


def _are_comparable(dates: list[list[int]]) -> bool:
    """Whether all are dates, and those of one year have the same parts."""
    shapes = {(date[0], len(date)) for date in dates if date}
    return all(dates) and len(shapes) == len({year for year, _ in shapes})


def _lacks_its_year(name: str) -> bool:
    return bool(_SHORT_DATE.fullmatch(name) or _MONTH.search(name))


def _are_decades_of_one_century(names: list[str]) -> bool:
    """True for "60s" and "80s". False for "90s" and "10s", which may be in either order."""
    are_decades = all(re.fullmatch(r"'?\d0'?s", name) for name in names)
    return are_decades and len({_numbers(name)[0] <= 20 for name in names}) == 1


def _signed_numbers(name: str) -> list[int]:
    """The numbers in a name such as "t2" or "9th century", negative if it says BC."""
    sign = -1 if re.search(r"\bBCE?\b", name) else 1
    return [sign * number for number in _numbers(name)]


def _numbers(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))
