"""Checking that offsets cover the word that they are said to."""

import unicodedata
from dataclasses import replace
from difflib import SequenceMatcher

import regex

from hf_cosdisc.encoding.finding import find_word, is_form, spaced_words
from hf_cosdisc.encoding.inflection import has_dictionary
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError, excerpt
from hf_cosdisc.frequency.detection import other_language

WORD_IS_ABSENT = "the offsets miss, and the word is not in the text"
_LETTER = regex.compile(r"[\p{L}\p{M}\p{N}]")
# In these, prefixes hide a word's start, and the dictionaries lack many forms.
_PREFIXING = ("ar", "fa", "he", "id", "ms", "sw", "fil")


def check_offsets(use: Use, word: str) -> None:
    """Raise InputError where the text shows that the target is not `word`."""
    if not is_misplaced(use, word):
        return
    places = find_word(use.text, word, use.language)
    where = f"is at {places[0]}" if places else "is not there"
    raise InputError(
        f"the offsets give {excerpt(use.target)}, but {excerpt(word)} {where}. Count characters "
        "from 0, end exclusive. If the offsets are right, give the language, or the word as it "
        "is written as word1 and word2."
    )


def is_misplaced(use: Use, word: str) -> bool:
    if use.target.casefold() == word.casefold():
        return False
    if not _misses(use, word):
        return False
    # A row that states no language counts as English, whose dictionaries would not know its forms.
    actual = other_language(use.text, use.language)
    return actual is None or _misses(replace(use, language=actual), word)


def covers_whole_words(use: Use) -> bool:
    """Whether each span holds a word, and has no letter just before or after it."""
    return all(
        _LETTER.search(use.text[start:end])
        and not _LETTER.search(use.text[max(0, start - 1) : start] + use.text[end : end + 1])
        for start, end in use.spans
    )


def move_to_word(text: str, word: str, start: int, language: str) -> Use | None:
    """The use of `word` that is nearest to the offset `start`, if the text has one."""
    spans = find_word(text, word, language)
    nearest = min(spans, key=lambda span: abs(span[0] - start), default=None)
    return Use(text, (nearest,), language) if nearest else None


def _misses(use: Use, word: str) -> bool:
    text, target, start, end = use.text, use.target, use.spans[0][0], use.spans[-1][1]
    places = find_word(text, word, use.language)
    cuts_a_word = any(a < edge < b for a, b in spaced_words(text) for edge in (start, end))
    if any(start <= left and right <= end for left, right in places):
        return cuts_a_word or len(target.split()) > len(word.split()) + 1
    if any(is_form(own, part, use.language) for own in target.split() for part in word.split()):
        return False
    if cuts_a_word or any(start < right and left < end for left, right in places):
        return True
    # No dictionary has every form, so one that is spelled much like the word may be one.
    own, wanted = _letters(target), _letters(word)
    likeness = SequenceMatcher(None, own, wanted).ratio()
    if use.language == "en":
        return bool(places) or not (
            own[:3] == wanted[:3] or (own[:1] == wanted[:1] and likeness >= 0.8)
        )
    if places:
        return likeness < 0.5 or len(own) < 0.6 * len(wanted)
    is_judged = has_dictionary(use.language) and use.language not in _PREFIXING
    is_unlike = own[:1] != wanted[:1] and likeness < 0.4
    return is_judged and is_unlike and not is_form(target, word, "en")  # It may be a loan.


def _letters(word: str) -> list[str]:
    """Without case or accents."""
    return [c for c in unicodedata.normalize("NFKD", word[:100].casefold()) if c.isalnum()]
