"""Find a word in a text, inflected or not."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import product

import regex

from hf_cosdisc.frequency.cleaning import INVISIBLE, clean
from hf_cosdisc.frequency.words import SEGMENTED, spelling

_SPACELESS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LETTER = rf"[[\w\p{{M}}]--[{_SPACELESS}_]]"
_WORD = regex.compile(rf"{_LETTER}+(?:[{INVISIBLE}]+{_LETTER}+)*", regex.V1)
_COMPOUND = regex.compile(rf"{_LETTER}+(?:-{_LETTER}+)+", regex.V1)
# Korean particles are written onto the word, so its right edge is open too.
_OPEN_LEFT = regex.compile(rf"[{_SPACELESS}]")
_OPEN_RIGHT = regex.compile(rf"[{_SPACELESS}\p{{Hangul}}]")
_LONGEST_WORD = 200
_DICTIONARY_CODES = {"sh": "hbs", "fil": "tl"}
# The dictionaries have these as forms of a shorter word, which they next to never are.
_LOOKALIKES = {"during", "earring", "evening", "herring", "inning", "odds", "shilling", "wicked"}


def find_word(text: str, word: str, language: str) -> list[tuple[int, int]]:
    """The spans of `word` and of its inflected forms in `text`, in any letter case."""
    parts = clean(word).replace("’", "'").split()
    if not parts or len(word) > _LONGEST_WORD:
        return []
    written = {*_WORD.findall(text), *(_COMPOUND.findall(text) if "-" in word else ())}
    forms = tuple(
        (part, *sorted(own for own in written if is_form(own, part, language))) for part in parts
    )
    return [match.span() for match in _pattern(forms).finditer(text)]


def is_form(written: str, word: str, language: str) -> bool:
    """Whether `written` is `word`, or a dictionary has it as an inflection of `word`."""
    own, wanted = _key(written, language), _key(word, language)
    if own == wanted:
        return True
    if language == "en" and own in _LOOKALIKES:
        return False
    if language == "en" and own in _english_forms(wanted):
        return True
    return _lemma(written, language) == wanted


class Forms:
    """Tells which of some words or phrases a stretch of text is a form of."""

    def __init__(self, words: Iterable[str], language: str) -> None:
        self._language = language
        self._words: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._parts: dict[str, set[str]] = defaultdict(set)
        for word in words:
            parts = tuple(_key(part, language) for part in word.split())
            self._words[parts].append(word)
            for part in parts:
                for form in {part, *(_english_forms(part) if language == "en" else ())}:
                    self._parts[form].add(part)

    def __call__(self, written: str) -> list[str]:
        choices = product(*map(self._parts_like, written.split()))
        return [word for parts in choices for word in self._words.get(parts, ())]

    def _parts_like(self, written: str) -> list[str]:
        keys = _key(written, self._language), _lemma(written, self._language)
        near = {part for key in keys for part in self._parts.get(key, ())}
        return [part for part in near if is_form(written, part, self._language)]


def spaced_words(text: str) -> list[tuple[int, int]]:
    """The spans of the words, in scripts that set their words apart."""
    return [match.span() for match in _WORD.finditer(text) if not _OPEN_RIGHT.search(match[0])]


@lru_cache(maxsize=8192)
def _pattern(forms: tuple[tuple[str, ...], ...]) -> regex.Pattern[str]:
    """Matches one form of each part of a phrase, with the given part itself first in each."""
    parts = []
    for own in forms:
        spellings = {unicodedata.normalize(n, form) for form in own for n in ("NFC", "NFD")}
        choices = "|".join(map(regex.escape, sorted({*own, *spellings}, key=len, reverse=True)))
        parts.append("(?:" + choices.replace("'", "['’]") + ")")
    hidden = f"[{INVISIBLE}]*"
    left = "" if _OPEN_LEFT.match(forms[0][0][0]) else rf"(?<!{_LETTER}{hidden})"
    right = "" if _OPEN_RIGHT.match(forms[-1][0][-1]) else rf"(?!{hidden}{_LETTER}|['’]t\b)"
    phrase = rf"{hidden}\s[\s{INVISIBLE}]*".join(parts)
    # Full case folding would take "Maße" for "Masse".
    return regex.compile(f"(?i-f){left}{phrase}{right}", regex.V1)


@lru_cache(maxsize=65536)
def _key(word: str, language: str) -> str:
    if "ß" in word or language in SEGMENTED:
        return clean(word).lower()
    return spelling(word, language)


def word_key(written: str, language: str) -> str:
    """What a word's forms have in common, as far as the dictionary knows."""
    return _lemma(written, language) or written.casefold()


@lru_cache(maxsize=65536)
def _lemma(written: str, language: str) -> str:
    """Empty where simplemma has no dictionary for the language."""
    import simplemma

    code, word = _DICTIONARY_CODES.get(language, language), clean(written)
    if not has_dictionary(language) or len(word) > _LONGEST_WORD:
        return ""
    return _key(simplemma.lemmatize(word.lower() if word.isupper() else word, code), language)


@cache
def has_dictionary(language: str) -> bool:
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    return _DICTIONARY_CODES.get(language, language) in SUPPORTED_LANGUAGES


@lru_cache(maxsize=8192)
def _english_forms(word: str) -> set[str]:
    """simplemma gives a form one lemma, so it misses "left" for "leave". LemmInflect has both."""
    import lemminflect
    import simplemma

    # Of nouns and verbs only: its comparatives would take "number" for "numb".
    inflections = lemminflect.getAllInflections(word)
    listed = {form for tag, forms in inflections.items() if tag[0] in "NV" for form in forms}
    regular = {
        form
        for kind in (["NOUN"] if inflections else ["NOUN", "VERB"])
        for forms in lemminflect.getAllInflectionsOOV(word, kind).values()
        for form in forms
        if len(word) > 2
    }
    # "news" is a word of its own, and no plural of "new".
    words = {f for f in regular if simplemma.is_known(f, "en") and _lemma(f, "en") == f}
    return listed | (regular - words)
