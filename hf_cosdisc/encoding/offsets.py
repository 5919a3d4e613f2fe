"""Checking that offsets cover the word that they are said to."""

import unicodedata
from difflib import SequenceMatcher

from hf_cosdisc.encoding.inflection import find_word, is_form, spaced_words
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError, excerpt

# No dictionary has every form, so a word that shares this much of its letters may be one.
_LEAST_LIKENESS = 0.3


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
    places = find_word(use.text, word, use.language)
    text, start, end = use.text, use.spans[0][0], use.spans[-1][1]
    cuts_a_word = any(a < edge < b for a, b in spaced_words(text) for edge in (start, end))
    if any(start <= left and right <= end for left, right in places):
        return cuts_a_word
    if any(is_form(own, part, use.language) for own in use.target.split() for part in word.split()):
        return False
    if cuts_a_word or any(start < right and left < end for left, right in places):
        return True
    is_unlike = _likeness(use.target, word) < _LEAST_LIKENESS
    if use.language == "en":  # Its dictionaries are all but complete.
        return bool(places) or is_unlike
    return bool(places) and is_unlike


def _likeness(first: str, second: str) -> float:
    """The share of their letters that two words have in common, without case or accents."""

    def letters(word: str) -> list[str]:
        return [c for c in unicodedata.normalize("NFKD", word[:100].casefold()) if c.isalnum()]

    return SequenceMatcher(None, letters(first), letters(second)).ratio()
