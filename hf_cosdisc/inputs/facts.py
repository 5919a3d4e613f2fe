"""What two texts plainly disagree on: a number, a negation or the language. No model runs here.

Numbers are read by value: "1,000", "1000" and "one thousand" are the same.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from importlib.resources import files
from itertools import product

import regex
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import NoRuleForNumberError

from hf_cosdisc.formula.matching import CONFLICTS
from hf_cosdisc.frequency.table import default_table
from hf_cosdisc.frequency.words import other_language
from hf_cosdisc.inputs.lemmas import folded, listed_forms
from hf_cosdisc.inputs.targets import Span, Use
from hf_cosdisc.io.forks import cached_property

# Other languages write a decimal comma.
_DECIMAL_POINT = "ar bn en fa fil he hi ja ko ms ta th ur zh"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
# A run of letters, or one character of a script that has no spaces. A to Z first is quicker.
WORD = regex.compile(rf"[a-zA-Z[[\p{{L}}\p{{M}}]--[{UNSPACED}]]]+|[{UNSPACED}]", regex.V1)
_DIGIT = re.compile(r"\d")
_JOINS = (" ", "-", " and ", " e ", " y ", " et ", "-et-")
# What Unicode's rules do not spell out.
_MORE_WORDS = {
    "de": {"hundert": 100, "tausend": 1000, "mio": 10**6, "mrd": 10**9},
    "en": {"once": 1, "twice": 2, "bn": 10**9},
    "ru": {"тыс": 1000, "млн": 10**6, "млрд": 10**9},
}
_SCALES = [10**power for power in (2, 3, 4, 5, 6, 7, 8, 9, 12)]
FLAGS = (*CONFLICTS, "empty")
_CLAUSE = regex.compile(r"[^.,;:!?()。，、；：！？।،]+")
# Words more frequent than this, in log2, say too little to be what a negation is about.
_FUNCTION_WORDS = -8.5
_NEARBY = 80  # In characters.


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
    matches = [word for word in WORD.finditer(text) if word[0].lower() in spelled]
    if _DIGIT.search(text):
        matches = sorted([*matches, *_digits(language).finditer(text)], key=regex.Match.start)
    for match in matches:
        if whole := match.groupdict().get("whole"):
            digits = "".join(filter(str.isdecimal, whole))
            value = Decimal(f"{'-' if match['minus'] else ''}{digits}.{match['fraction'] or 0}")
        else:
            value = Decimal(spelled[match[0].lower()])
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
def _digits(language: str) -> regex.Pattern[str]:
    """Digits, with their sign, groups and fraction."""
    separators = ", " if language in _DECIMAL_POINT.split() else ". '"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[.,]\d{{3}}){{2,}}|(?:[{separators}]\d{{3}})+)(?!\d)"
    digits = rf"(?P<minus>(?<![^ (])[-−])?(?P<whole>{grouped}|\d+)(?:[.,·](?P<fraction>\d+))?"
    return regex.compile(digits, regex.V1)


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


@dataclass(frozen=True)
class Conflict:
    """`flag` is its kind. The spans are the characters of each text that show it."""

    flag: str
    prediction: list[Span]
    reference: list[Span]


def conflicts(prediction: Use, reference: Use) -> list[Conflict]:
    """At most one conflict of each kind, in the order of FLAGS."""
    return Facts(prediction).conflicts(Facts(reference))


class Facts:
    """What one text shows by itself. It is read once, however many pairs the text is in."""

    def __init__(self, use: Use) -> None:
        self.use = use
        self.numbers = find_numbers(use.text, use.language)
        self.negation_count = len(negations(use.language).findall(use.text))

    @cached_property
    def suspected_language(self) -> str | None:
        """Two texts that differ in language are twice the evidence, so each needs half the lead."""
        return other_language(self.use.text, self.use.language, 0.5)

    def conflicts(self, reference: "Facts") -> list[Conflict]:
        """Those of this text, as the prediction."""
        listed = []
        if self.numbers and reference.numbers and all(spans := _lone_numbers(self, reference)):
            listed.append(Conflict("number", *spans))
        if any(lone := (_lone_negations(self, reference), _lone_negations(reference, self))):
            listed.append(Conflict("negation", *lone))
        if self._is_in_wrong_language(reference.use):
            listed.append(Conflict("language", [], []))
        return listed

    def _is_in_wrong_language(self, reference: Use) -> bool:
        """Where the reference may be in that language too, it is the setting that is wrong."""
        if self.use.language != reference.language:
            return other_language(self.use.text, self.use.language) is not None
        language = self.suspected_language
        return language is not None and other_language(reference.text, language, 0.5) is not None


def _lone_numbers(first: Facts, second: Facts) -> tuple[list[Span], list[Span]]:
    """Each text's numbers that the other lacks, or has less often."""
    values_a, values_b = [n.value for n in first.numbers], [n.value for n in second.numbers]
    if values_a == values_b:
        return [], []
    counts_a, counts_b = Counter(values_a), Counter(values_b)
    extra_a = [n for n in first.numbers if counts_a[n.value] > counts_b[n.value]]
    extra_b = [n for n in second.numbers if counts_b[n.value] > counts_a[n.value]]
    a, b = (first.use, extra_a), (second.use, extra_b)
    return (_certain(*a, *b), _certain(*b, *a)) if extra_a and extra_b else ([], [])


def _certain(use: Use, numbers: list[Number], other: Use, rivals: list[Number]) -> list[Span]:
    """An ambiguous number counts only beside a rival for the same thing: one tablet, 2 tablets."""
    counted = {_next_word(other, rival) for rival in rivals}
    certain = (n for n in numbers if not n.is_ambiguous or _next_word(use, n) in counted)
    return [(number.start, number.end) for number in certain]


def _next_word(use: Use, number: Number) -> str:
    """Its first letters, which a plural shares."""
    word = WORD.search(use.text, number.end, number.end + _NEARBY)
    return word[0][:3].casefold() if word else ""


def _lone_negations(facts: Facts, other: Facts) -> list[Span]:
    """The negations of a word that the other text affirms more often, and never denies.

    So "not bad" conflicts with "bad", and not with "good".
    """
    if facts.negation_count <= other.negation_count:
        return []
    use, negation = facts.use, negations(facts.use.language)
    other_affirms, other_denies = _words_by_polarity(other.use)
    affirmed = (other_affirms - _words_by_polarity(use)[0]).keys() - other_denies.keys()
    return [
        match.span()
        for clause in _CLAUSE.finditer(use.text)
        for match in negation.finditer(use.text, *clause.span())
        if _negated_forms(use, clause.span(), match.span()) & affirmed
    ]


def _words_by_polarity(use: Use) -> tuple[Counter[str], Counter[str]]:
    """The words of the clauses that have no negation, and of those that have one."""
    affirmed, denied = Counter[str](), Counter[str]()
    for clause in _CLAUSE.findall(use.text):
        words = [folded(word, use.language) for word in WORD.findall(clause)]
        (denied if negations(use.language).search(clause) else affirmed).update(words)
    return affirmed, denied


def _negated_forms(use: Use, clause: Span, negation: Span) -> set[str]:
    """The forms of the next content word in a negation's clause, or else of the last before it."""
    after = WORD.findall(use.text, negation[1], min(clause[1], negation[1] + _NEARBY))
    before = WORD.findall(use.text, max(clause[0], negation[0] - _NEARBY), negation[0])
    table = default_table(use.language)
    content = (word for word in after + before[::-1] if table.look_up(word)[0] < _FUNCTION_WORDS)
    return next((listed_forms(word, use.language) for word in content), set())


@cache
def negations(language: str) -> regex.Pattern[str]:
    """A pattern for the language's negations. In their list, * is the rest of a word."""
    listed = json.loads(files(__package__).joinpath("negations.json").read_text("utf-8"))
    patterns = [
        ("" if entry.startswith("*") else r"\b")
        + entry.strip("*").replace("'", "['’]")
        + ("" if entry.endswith("*") else r"\b")
        for entry in listed.get(language, "").split()
    ]
    return regex.compile("|".join(patterns) or "(?!)", regex.IGNORECASE)
