"""What counts as a word. Counting and look-up both go through here, so they always agree."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from hf_cosdisc.errors import InputError, as_list, excerpt
from hf_cosdisc.frequency.cleaning import clean

Languages = str | Sequence[str | None] | None
# As those, or a list with one of them for each row.
RowLanguages = str | Sequence[str | Sequence[str] | None] | None

_NAMES = {
    "ar": "arabic", "az": "azerbaijani", "bn": "bengali", "ca": "catalan", "da": "danish",
    "de": "german", "el": "greek", "en": "english", "es": "spanish", "eu": "basque",
    "fi": "finnish", "fr": "french", "he": "hebrew", "hu": "hungarian", "id": "indonesian",
    "it": "italian", "kk": "kazakh", "nb": "norwegian", "ne": "nepali", "nl": "dutch",
    "pt": "portuguese", "ro": "romanian", "ru": "russian", "sl": "slovene", "sv": "swedish",
    "tg": "tajik", "tr": "turkish", "zh": "chinese",
}  # fmt: skip
SEGMENTED = ("zh", "ja", "ko")
_DOTLESS_I = ("tr", "az", "kk")
_PRINTED = "[!-~]"
# An address ends at a space, or at text that goes on without one: Thai to Khmer, and CJK.
_IN_ADDRESS = r"[^\s\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\uffef\U00020000-\U0003ffff]"
_ADDRESS = rf"(?<!{_IN_ADDRESS})(?={_IN_ADDRESS}*?(?:(?<=\w)@\w|://|www\.)){_IN_ADDRESS}+"
# Long runs with digits or capitals in several places, which would be counted in word-like parts.
_MIXED = r"(?:[^\d\s]*+\d++){3}|(?:[^A-Z\s]*+[A-Z]++[a-z]){4}"
_KEY = rf"(?<!{_PRINTED})(?={_PRINTED}{{16}})(?={_MIXED}){_PRINTED}+"
_SECRET = re.compile(f"{_ADDRESS}|{_KEY}")
_WORD_SHAPES = (
    r"[\p{L}\p{M}\u200c\u200d'·]{1,31}",
    r"(?:\p{L}{1,2}\.)+\p{L}{1,2}",  # u.s, ph.d
    r"\p{L}{0,5}\d{1,4}(?:[.,]\d{1,3})?\p{L}{0,3}",  # 2023, 3.5, 1990s, mp3
    r"(?:(?![\p{L}\p{N}])\X){1,4}",  # Emoji
)


@cache
def language_code(tag: str) -> str:
    """The code that tables are filed under: "pt" for "pt-BR" or "por"."""
    import langcodes

    if not isinstance(tag, str) or not langcodes.tag_is_valid(tag):
        raise InputError(f"Unknown language {excerpt(tag)}. Give a code such as en, fr or zh.")
    code = langcodes.Language.get(langcodes.standardize_tag(tag, macro=True)).language or "und"
    return {"no": "nb", "hr": "sh", "bs": "sh", "sr": "sh"}.get(code, code)


def side_languages(tags: Languages) -> tuple[str | None, str | None]:
    """A code or None for each side of a pair, from one tag, two, or "en,fr"."""
    listed = tags.split(",") if isinstance(tags, str) and tags else tags or [None]
    if not isinstance(listed, list | tuple) or len(listed) > 2:
        raise InputError(f"Give one language, or one for each side, not {excerpt(tags)}.")
    first, last = (
        None if listed[n] is None else language_code(str(listed[n]).strip()) for n in (0, -1)
    )
    return first, last


def row_codes(tags: object, rows: int, default: str) -> list[str]:
    """A code for each row, from no tag, one, or one for each row."""
    if tags is None or isinstance(tags, str):
        return [language_code(tags) if tags else default] * rows
    listed = as_list(tags, "languages")
    if len(listed) != rows:
        raise InputError(
            f"Give one language, or one for each of the {rows} rows, not {len(listed)}. "
            "For the two sides of pairs, give a tuple."
        )
    return [language_code(tag) for tag in listed]


def languages_with_names() -> list[str]:
    return list(_NAMES)


def language_name(code: str) -> str:
    """NLTK's name for a language, or "" where NLTK has nothing for it."""
    return _NAMES.get(code, "")


def spelling(entry: str, language: str) -> str:
    """How a table spells a word or a listed phrase."""
    entry = clean(entry)
    if entry.isascii() and language not in _DOTLESS_I:
        return entry.lower()
    from wordfreq.preprocess import preprocess_text

    whole = str(preprocess_text(entry.replace("’", "'"), language))
    if language != "zh":
        return whole
    simplified = "".join(words(entry, language))
    return simplified if len(simplified) == len(whole) else whole


def words(text: str, language: str) -> list[str]:
    """The normalised words of `text`, by wordfreq's rules for the language."""
    if text.isascii() and text.isalpha() and language not in SEGMENTED + _DOTLESS_I:
        return [text.lower()]
    from wordfreq import lossy_tokenize

    try:
        if language == "zh":
            import jieba

            jieba.setLogLevel("WARNING")  # It reports its start-up otherwise.
        return list(lossy_tokenize(clean(text.replace("\0", " ")).replace("’", "'"), language))
    except ImportError:
        raise InputError(
            f"Language {language!r} needs a word segmenter: pip install 'wordfreq[cjk]'"
        ) from None


def without_secrets(text: str) -> str:
    """`text` without e-mail addresses, links and keys, which a shared table must not list."""
    return text if text.isalpha() and len(text) < 16 else _SECRET.sub(" ", text)


def word_shaped(entries: Iterable[str]) -> list[str]:
    """The entries that look like words or short numbers, and not like hosts or identifiers."""
    import regex

    return list(filter(regex.compile("|".join(_WORD_SHAPES)).fullmatch, entries))


def word_spans(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Where the words of `text` are, in order."""
    if text.isascii() and text.isalpha() and language not in SEGMENTED:
        yield 0, len(text)
        return
    from wordfreq.tokens import TOKEN_RE

    for match in TOKEN_RE.finditer(text):
        start, end = match.span()
        lengths = [len(w) for w in words(match[0], language)] if language in SEGMENTED else []
        # Normalising can change a run's length, and then its words cannot be placed.
        for length in lengths if sum(lengths) == end - start else [end - start]:
            yield start, start + length
            start += length
