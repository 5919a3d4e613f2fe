"""Find a word in a text, inflected or not."""

import unicodedata
from functools import cache, lru_cache
from importlib.resources import files

import regex

from hf_cosdisc.frequency.words import language_name

_SPACELESS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LETTER = rf"[[\w\p{{M}}]--[{_SPACELESS}_]]"
# Korean particles are written onto the word, so its right edge is open too.
_OPEN_LEFT = regex.compile(rf"[{_SPACELESS}]")
_OPEN_RIGHT = regex.compile(rf"[{_SPACELESS}\p{{Hangul}}]")
_LONGEST_WORD = 200


def find_word(text: str, word: str, language: str) -> list[tuple[int, int]]:
    """The spans of `word` in `text`, in any letter case.

    English forms are generated from the word, because a stemmer would also take "university"
    for "universe". Other languages fall back on their Snowball stemmer, where there is one.
    """
    if len(word) > _LONGEST_WORD:
        return []
    name = language_name(language)
    spans = [match.span() for match in _pattern(word, name == "english").finditer(text)]
    return spans if spans or name == "english" else _same_stem(text, word, name)


@lru_cache(maxsize=8192)
def _pattern(word: str, english: bool) -> regex.Pattern[str]:
    parts = []
    for part in word.replace("’", "'").split():
        forms = {part, *(_english_forms(part.lower()) if english else ())}
        forms = {unicodedata.normalize(n, form) for form in forms for n in ("NFC", "NFD")}
        choices = "|".join(map(regex.escape, sorted(forms, key=len, reverse=True)))
        parts.append("(?:" + choices.replace("'", "['’]") + ")")
    left = "" if _OPEN_LEFT.match(word[0]) else rf"(?<!{_LETTER})"
    right = "" if _OPEN_RIGHT.match(word[-1]) else rf"(?!{_LETTER}|['’]t\b)"
    return regex.compile(left + r"\s+".join(parts) + right, regex.V1 | regex.IGNORECASE)


@cache
def _irregular() -> tuple[dict[str, list[str]], set[str]]:
    """Each word's irregular forms, and the words that only look inflected."""
    lines = files(__package__).joinpath("english_forms.txt").read_text("utf-8").splitlines()
    rows = [line.split() for line in lines if not line.startswith("#")]
    forms = {row[0]: row[1:] for row in rows}
    return forms, set(forms.pop("-"))


def _english_forms(word: str) -> set[str]:
    irregular, lookalikes = _irregular()
    listed = set(irregular.get(word, ()))
    if len(word) < 3 or not word[-1].isalpha():
        return listed
    consonant_y = regex.search(r"[^aeiou]y$", word)
    if consonant_y:
        forms = {word[:-1] + "ies", word[:-1] + "ied", word + "ing"}
    elif word.endswith("ie"):
        forms = {word + "s", word + "d", word[:-2] + "ying"}
    elif word.endswith("e"):
        stem = word if word[-2] in "eoy" else word[:-1]
        forms = {word + "s", word + "d", stem + "ing"}
    else:
        stems = {word}
        if regex.search(r"(?:[^aeiou]|qu)[aeiou][^aeiouwxy]$", word):
            doubled = word + ("k" if word[-1] == "c" else word[-1])
            # One syllable always doubles: "cared" is no form of "car".
            one_syllable = len(regex.findall(r"[aeiou]+", word)) == 1
            stems = {doubled} if one_syllable else {word, doubled}
        forms = {stem + ending for stem in stems for ending in ("ed", "ing")}
        if regex.search(r"(?:[sxzo]|ch|sh)$", word):
            forms.add(word + "es")
        if not word.endswith("s"):
            forms.add(word + "s")
    return forms - lookalikes | listed


def _same_stem(text: str, word: str, language: str) -> list[tuple[int, int]]:
    from nltk.stem.snowball import SnowballStemmer

    if language not in SnowballStemmer.languages:
        return []
    stem = SnowballStemmer(language).stem
    wanted = stem(word)
    return [m.span() for m in regex.finditer(r"[\w\p{M}]+", text) if stem(m[0]) == wanted]
