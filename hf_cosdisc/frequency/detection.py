"""Noticing texts that are plainly in another language than the one that they are said to be in."""

from collections import Counter, defaultdict
from functools import cache

import regex

from hf_cosdisc.frequency.words import SEGMENTED, spelling

# Scripts without spaces go by single characters, of which the commonest are words too.
_SINGLE = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}"
_TOKEN = regex.compile(rf"[{_SINGLE}]|[[\p{{L}}\p{{M}}]--[{_SINGLE}]]+", regex.V1)
_CHARACTERS, _FEWEST_TOKENS = 200, 3
# Each language is known by its words of over one in 100,000, and all others count as one in a
# million. Evidence is log2 of how many times likelier than that a word is.
_CENTIBELS, _RIVALS_CENTIBELS, _FLOOR = 500, 450, 600
_FLUENT, _LEAD_A_TOKEN, _LEAD = 7, 3, 15


def other_language(text: str, language: str) -> str | None:
    """The language that `text` is plainly in, if that is not `language`."""
    known, tokens = _common_words(language), _TOKEN.findall(text[:_CHARACTERS].lower())
    if not known or len(tokens) < _FEWEST_TOKENS:
        return None
    own = sum(known.get(token) or known.get(_spelled(token, language), 0) for token in tokens)
    if own >= _FLUENT * len(tokens):  # The usual case, which loads no other language's words.
        return None
    rivals: Counter[str] = Counter()
    for token in tokens:
        rivals.update(_in_every_language().get(token.casefold(), {}))
    if language in SEGMENTED[:2]:  # Chinese and Japanese share too many characters.
        del rivals["zh"], rivals["ja"]
    for rival, evidence in rivals.most_common(1):
        if evidence - own > max(_LEAD, _LEAD_A_TOKEN * len(tokens)):
            return rival
    return None


def _spelled(token: str, language: str) -> str:
    return token if token.isascii() or language in SEGMENTED else spelling(token, language)


@cache
def _in_every_language() -> dict[str, dict[str, float]]:
    """The evidence that each of the commonest words gives for each language."""
    import wordfreq

    evidence: dict[str, dict[str, float]] = defaultdict(dict)
    for language in sorted(wordfreq.available_languages("small")):
        for word, own in _read(language, _RIVALS_CENTIBELS).items():
            evidence[word][language] = own
    return dict(evidence)


@cache
def _common_words(language: str) -> dict[str, float]:
    return _read(language, _CENTIBELS)


def _read(language: str, centibels: int) -> dict[str, float]:
    import wordfreq

    path = wordfreq.available_languages("small").get(language)
    bands = wordfreq.read_cBpack(path)[:centibels] if path else []
    return {word: (_FLOOR - n) / 30.1 for n, band in enumerate(bands) for word in band}
