"""A Use, and how it is parsed: from <t> markers, from a word to look for, or from offsets."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cache
from itertools import accumulate, permutations
from numbers import Integral
from typing import Any

import regex

from hf_cosdisc.errors import InputError, excerpt
from hf_cosdisc.frequency.words import clean, clean_span, other_language
from hf_cosdisc.inputs.lemmas import Span as Span
from hf_cosdisc.inputs.lemmas import find_word, has_dictionary, is_form, spaced_words

MAX_CHARACTERS = 1_000_000
OPEN, CLOSE = "<t>", "</t>"
_MARKER = re.compile(f"{OPEN}|{CLOSE}")
_MAX_PARTS = 10  # A target can be discontinuous, as in "<t>gave</t> it <t>up</t>".
WORD_IS_ABSENT = "the offsets miss, and the word is not in the text"
_LETTER = regex.compile(r"[\p{L}\p{M}\p{N}]")
# In these languages prefixes hide a word's start, and the dictionaries lack many forms.
_PREFIXING = ("ar", "fa", "he", "id", "ms", "sw", "fil")


@dataclass(frozen=True, slots=True)
class Use:
    """A checked text and its target, as character spans. A whole text has no spans.

    `where` is its place in a corpus or table, such as "a.txt, line 3", if it was read from one.
    """

    text: str
    spans: tuple[Span, ...] = ()
    language: str = "en"
    where: str = field(default="", compare=False, repr=False)

    @property
    def target(self) -> str:
        return " ".join([self.text[start:end] for start, end in self.spans])

    @property
    def marked(self) -> str:
        text = self.text
        for start, end in reversed(self.spans):
            text = f"{text[:start]}{OPEN}{text[start:end]}{CLOSE}{text[end:]}"
        return text

    def cleaned(self) -> "Use":
        """This use as a model reads it. Spaces, accents and invisible marks have one spelling."""
        text = clean(self.text)
        if text == self.text:
            return self
        spans = tuple(clean_span(self.text, *span) for span in self.spans)
        return Use(text, spans, self.language, self.where)

    def record(self) -> dict[str, Any]:
        """Its `file`, `line` and marked `use`. A list has no file, and counts its rows from 0."""
        file, _, place = self.where.rpartition(", ")
        return {"file": file, "line": int(place.split()[1]) if place else None, "use": self.marked}


# Marked text or a whole text, (text, word), (text, span) or (text, spans).
UseLike = str | tuple[str, str | Span | Sequence[Span]] | Use
Uses = UseLike | Iterable[UseLike]


def check_text(text: Any) -> str:
    """Return `text` if it is a string that a tokenizer can take."""
    if not isinstance(text, str):
        raise InputError(f"expected text, got {excerpt(text)}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. Split it."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text has a broken character at offset {error.start}.") from None
    return str(text)


def has_markers(text: str) -> bool:
    return OPEN in text or CLOSE in text


def marks_a_word(text: str) -> bool:
    """Whether markers enclose a single word. Some sets of summaries put them around sentences."""
    return OPEN in text and bool(re.search(rf"{OPEN}[\w'’-]+{CLOSE}", text))


def is_one_use(items: object) -> bool:
    """Whether `items` is a single (text, word) or (text, span), as against two marked texts."""
    if not (isinstance(items, tuple) and len(items) == 2 and isinstance(items[0], str)):
        return False
    return not any(isinstance(item, str) and has_markers(item) for item in items)


def parse_text(item: Any, language: str) -> Use:
    """A whole text, for the levels that have no target."""
    if isinstance(item, Use):
        item, language = item.marked, item.language
    text = check_text(item)
    if marks_a_word(text):
        raise InputError(
            'the text has <t> markers, which need level="word". Use that level or remove them.'
        )
    return Use(text, (), language)


def parse_use(item: Any, language: str) -> Use:
    """A word in context, from marked text, (text, word), (text, span) or (text, [spans])."""
    if isinstance(item, Use):
        if item.spans:
            return item
        item = item.text
    if isinstance(item, str):
        return _from_markers(check_text(item), language)
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(
            f"expected marked text, (text, word) or (text, (start, end)), got {excerpt(item)}."
        )
    text, target = check_text(item[0]), item[1]
    if not isinstance(target, str):
        spans = sorted(_trim(text, span) for span in _as_spans(target))
        return Use(text, tuple(spans), language)
    if has_markers(text):
        return _from_markers(text, language)
    return Use(text, (_locate(text, check_text(target).strip(), language),), language)


def _as_spans(target: Any) -> list[Span]:
    if _is_span(target):
        target = [target]
    elif not (isinstance(target, tuple | list) and target and all(map(_is_span, target))):
        raise InputError(f"expected a word or whole-number (start, end), got {excerpt(target)}.")
    return [(int(start), int(end)) for start, end in target]


def _is_span(value: Any) -> bool:
    is_pair = hasattr(value, "__len__") and len(value) == 2
    return is_pair and all(map(_is_whole_number, map(type, value)))


@cache  # Checking against an abstract class is slow.
def _is_whole_number(kind: type) -> bool:
    return kind is not bool and issubclass(kind, Integral)


def _from_markers(text: str, language: str) -> Use:
    if not has_markers(text):
        raise InputError(
            f"no target in {excerpt(text)}. Mark one as <t>word</t> or give the word; "
            'whole texts need level="sentence" or level="tokens".'
        )
    markers, between = _MARKER.findall(text), _MARKER.split(text)
    parts = between[1::2]
    if markers != [OPEN, CLOSE] * len(parts) or len(parts) > _MAX_PARTS:
        raise InputError(
            f"expected a <t> and then a </t> around the target or each of its parts, found "
            f"{markers.count(OPEN)} and {markers.count(CLOSE)} in {excerpt(text)}."
        )
    unmarked, ends = "".join(between), list(accumulate(map(len, between)))
    spans = tuple(_trim(unmarked, span) for span in zip(ends[::2], ends[1::2], strict=False))
    if any(is_form(a.strip(), b.strip(), language) for a, b in permutations(parts, 2)):
        raise InputError(f"one word is marked twice in {excerpt(text)}. Mark one of its uses.")
    return Use(unmarked, spans, language)


def _trim(text: str, span: Span) -> Span:
    """The span without whitespace at its ends. Raises InputError unless it holds some text."""
    start, end = span
    if start > end:
        raise InputError(f"the span {span} is reversed. Give (start, end), end exclusive.")
    if start < 0 or end > len(text):
        raise InputError(f"the span {span} is outside the text, which has {len(text)} characters.")
    target = text[start:end]
    if not (target.isalnum() or clean(target)):
        raise InputError(f"the span {span} is blank in {excerpt(text)}.")
    return end - len(target.lstrip()), start + len(target.rstrip())


def _locate(text: str, word: str, language: str) -> Span:
    """The span of the only occurrence of `word`, in any of its forms."""
    if not word:
        raise InputError("the word is blank.")
    if not text.strip():
        raise InputError("the text is blank.")
    spans = find_word(text, word, language)
    if not spans:
        raise InputError(
            f"{excerpt(word)} is not in the text {excerpt(text)}. "
            "Mark the target as <t>word</t> or give its offsets."
        )
    if len(spans) > 1:
        start, end = spans[0]
        example = f"{text[max(0, start - 20) : start]}{OPEN}{text[start:end]}{CLOSE}"
        raise InputError(
            f"{excerpt(word)} occurs {len(spans)} times, at {', '.join(map(str, spans[:10]))}. "
            f"Give one of those spans, or mark one: {example + text[end : end + 20]!r}."
        )
    return spans[0]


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
    """Whether the text shows that the target is not `word`. In doubt, the offsets are trusted."""
    if use.target.casefold() == word.casefold() or not _misses(use, word):
        return False
    # A row that states no language counts as English, whose dictionaries would not know its forms.
    detected = other_language(use.text, use.language)
    return detected is None or _misses(replace(use, language=detected), word)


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
    """`is_misplaced`, judged in the use's own language."""
    target, start, end = use.target, use.spans[0][0], use.spans[-1][1]
    cuts_a_word = any(a < start < b or a < end < b for a, b in spaced_words(use.text))
    has_wrong_edges = cuts_a_word or len(target.split()) > len(word.split()) + 1
    is_a_form = any(is_form(a, b, use.language) for a in target.split() for b in word.split())
    if is_a_form and not has_wrong_edges:  # The usual case, which needs no search.
        return False
    occurrences = find_word(use.text, word, use.language)
    if any(start <= left and right <= end for left, right in occurrences):
        return has_wrong_edges
    if is_a_form:
        return False
    if cuts_a_word or any(start < right and left < end for left, right in occurrences):
        return True
    # No dictionary has every form, so a target that is spelled much like the word may be one.
    written, expected = _letters(target), _letters(word)
    likeness = SequenceMatcher(None, written, expected).ratio()
    same_initial = written[:1] == expected[:1]
    if use.language == "en":
        is_alike = written[:3] == expected[:3] or (same_initial and likeness >= 0.8)
        return bool(occurrences) or not is_alike
    if occurrences:
        return likeness < 0.5 or len(written) < 0.6 * len(expected)
    if not has_dictionary(use.language) or use.language in _PREFIXING:
        return False
    # A loanword may be inflected as in English.
    return not same_initial and likeness < 0.4 and not is_form(target, word, "en")


def _letters(word: str) -> list[str]:
    """A word's letters and digits, without case or accents."""
    return [c for c in unicodedata.normalize("NFKD", word[:100].casefold()) if c.isalnum()]
