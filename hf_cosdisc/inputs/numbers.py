"""The numbers in a text, by value: "1,000", "1000" and "one thousand" are the same."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import product

import regex
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import NoRuleForNumberError

# Other languages write a decimal comma.
_DECIMAL_POINT = "ar bn en fa fil he hi ja ko ms ta th ur zh"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
# A run of letters, or one character of a script that has no spaces.
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+", regex.V1)
_JOINS = (" ", "-", " and ", " e ", " y ", " et ", "-et-")
# What Unicode's rules do not spell out.
_MORE_WORDS = {
    "de": {"hundert": 100, "tausend": 1000, "mio": 10**6, "mrd": 10**9},
    "en": {"once": 1, "twice": 2, "bn": 10**9},
    "ru": {"тыс": 1000, "млн": 10**6, "млрд": 10**9},
}
_SCALES = [10**power for power in (2, 3, 4, 5, 6, 7, 8, 9, 12)]


@dataclass(frozen=True, slots=True)
class Number:
    """One that `is_ambiguous` may be another word: "one", "ein", or a character of a compound."""

    start: int
    end: int
    value: Decimal
    is_ambiguous: bool = False


def find_numbers(text: str, language: str) -> list[Number]:
    """The numbers of a text, in order, in digits or in words."""
    spelled, numbers = _number_words(language), list[Number]()
    terms: list[Decimal] = []  # They add up to the last number: 2000 and 500, for example.
    for match in _pattern(language).finditer(text):
        if whole := match["whole"]:
            digits = "".join(filter(str.isdecimal, whole))
            value = Decimal(f"{'-' if match['minus'] else ''}{digits}.{match['fraction'] or 0}")
        elif match[0].lower() in spelled:
            value = Decimal(spelled[match[0].lower()])
        else:
            continue
        gap = text[numbers[-1].end : match.start()] if numbers else None
        continues = gap == "" or (not whole and gap in _JOINS)
        follows_word = continues and not text[numbers[-1].end - 1].isdecimal()
        is_scale = not whole and (value in _SCALES or match[0] == "十")
        if continues and is_scale and terms[-1] < value:
            larger = [term for term in terms if term > value]
            terms = [*larger, value * sum(terms[len(larger) :])]
        elif follows_word and _has_room(terms[-1], value):
            terms.append(value)
        else:
            terms = [value]
            is_ambiguous = not whole and (value == 1 or len(match[0]) == 1)
            numbers.append(Number(match.start(), match.end(), value, is_ambiguous))
            continue
        numbers[-1] = Number(numbers[-1].start, match.end(), Decimal(sum(terms)))
    return numbers


def _has_room(term: Decimal, value: Decimal) -> bool:
    """Whether `value` fits into the zeros that `term` ends in, as 5 does into 20."""
    return term > value > 0 and int(term) % 10 ** (value.adjusted() + 1) == 0


@cache
def _pattern(language: str) -> regex.Pattern[str]:
    """Digits, with their sign, groups and fraction, or else a word."""
    separators = ", " if language in _DECIMAL_POINT.split() else ". '"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[.,]\d{{3}}){{2,}}|(?:[{separators}]\d{{3}})+)(?!\d)"
    digits = rf"(?P<minus>(?<![^ (])[-−])?(?P<whole>{grouped}|\d+)(?:[.,·](?P<fraction>\d+))?"
    return regex.compile(f"{digits}|{WORD.pattern}", regex.V1)


@cache
def _number_words(language: str) -> dict[str, int]:
    """Each word that names a number by itself, in Unicode's rules for spelling numbers out."""
    code = {"nb": "no", "sh": "hr"}.get(language, language)
    if code not in RbnfEngine.get_supported_languages():
        return {}
    engine, values = RbnfEngine.for_language(code), dict[str, int]()
    multiples = [times * scale for scale in _SCALES for times in (1, 2, 5)]
    numbers = sorted({*range(100), *range(100, 1000, 100), *multiples})
    for number, purpose in product(numbers, (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL)):
        # Some languages have no rules for ordinals, or for some of the numbers.
        with suppress(ValueError, NoRuleForNumberError):
            for text in engine.format_number(number, purpose).text_by_ruleset.values():
                words = WORD.findall(text.lower())
                if len(words) == 1:
                    values.setdefault(words[0], number)
                elif len(words) == 2 and number in multiples and values.get(words[0]):
                    values.setdefault(words[1], number // values[words[0]])
    return values | _MORE_WORDS.get(language, {})
