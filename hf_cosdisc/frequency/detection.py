"""Noticing texts that are plainly in another language than the one that they are said to be in."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import regex

from hf_cosdisc.frequency.words import SEGMENTED, spelling

# Scripts without spaces go by single characters, of which the commonest are words too.
_SINGLE = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}"
_TOKEN = regex.compile(rf"[{_SINGLE}]|[[\p{{L}}\p{{M}}]--[{_SINGLE}]]+", regex.V1)
_TEXTS, _CHARACTERS, _FEWEST_TOKENS = 40, 400, 3
# Each language is known by its words of over one in 100,000, and all others count as one in a
# million. Evidence is log2 of how many times likelier than that a word is.
_CENTIBELS, _FLOOR = 500, 600
_FLUENT, _LEAD_A_TOKEN, _LEAD = 7, 3, 15


def other_language(texts: Sequence[str], language: str) -> str | None:
    """The language that most of `texts` are plainly in, if that is not `language`."""
    if not _common_words(language):
        return None
    sample = texts[:: -(-len(texts) // _TEXTS)]
    tokenised = [_TOKEN.findall(text[:_CHARACTERS].lower()) for text in sample]
    judged = [tokens for tokens in tokenised if len(tokens) >= _FEWEST_TOKENS]
    odd = [tokens for tokens in judged if _evidence(tokens, language) < _FLUENT * len(tokens)]
    if 2 * len(odd) <= len(judged):  # The usual case, which loads no other language's words.
        return None
    rivals = Counter(rival for tokens in odd if (rival := _rival(tokens, language)))
    return rivals.most_common(1)[0][0] if 2 * rivals.total() > len(judged) else None


def _rival(tokens: list[str], language: str) -> str | None:
    import wordfreq

    # Chinese and Japanese share too many characters to be told apart by them.
    kin = SEGMENTED[:2] if language in SEGMENTED[:2] else ()
    others = sorted(set(wordfreq.available_languages("small")) - set(kin))
    best = max(others, key=lambda code: _evidence(tokens, code))
    lead = _evidence(tokens, best) - _evidence(tokens, language)
    return best if lead > max(_LEAD, _LEAD_A_TOKEN * len(tokens)) else None


def _evidence(tokens: list[str], language: str) -> float:
    known = _common_words(language)
    # Spelling Chinese needs a segmenter, which a user of other languages may not have.
    spelled = tokens if language in SEGMENTED else [spelling(token, language) for token in tokens]
    return sum(known.get(token, 0.0) for token in spelled)


@cache
def _common_words(language: str) -> dict[str, float]:
    import wordfreq

    path = wordfreq.available_languages("small").get(language)
    bands = wordfreq.read_cBpack(path)[:_CENTIBELS] if path else []
    return {word: (_FLOOR - n) / 30.1 for n, band in enumerate(bands) for word in band}
