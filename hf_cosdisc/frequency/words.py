"""Clean text, its words and its language. Counting and look-up both go through here."""

import gzip
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice, repeat

import msgpack
import regex

from hf_cosdisc.errors import InputError, as_list, excerpt

# Soft hyphens, zero-width spaces, marks of direction and control characters. The joiners U+200C
# and U+200D are not here, since Persian and emoji are spelled with them.
INVISIBLE = (
    "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u200b\u200e\u200f"
    "\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
)
_INVISIBLE = re.compile(rf"\x1b\[[\d;]*m|[{INVISIBLE}]")  # A terminal's colour codes go whole.

Languages = str | Sequence[str | None] | None
# As those, or a list with one of them for each row.
RowLanguages = str | Sequence[str | Sequence[str] | None] | None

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

# Detecting a language. Scripts without spaces go by single characters, of which the commonest are
# words too.
_SINGLE = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}"
_LETTER_RUN = regex.compile(rf"[a-z[[\p{{L}}\p{{M}}]--[{_SINGLE}]]]+|[{_SINGLE}]", regex.V1)
_DETECTION_CHARACTERS, _MIN_DETECTION_WORDS = 200, 3
# wordfreq lists words by centibels: 500 is a frequency of 10⁻⁵. A word that is not listed counts
# as 10⁻⁶, and a word's evidence for a language is log2 of how many times likelier than that it is.
_LISTED_CENTIBELS, _RIVAL_CENTIBELS, _UNLISTED_CENTIBELS = 500, 450, 600
_CENTIBELS_PER_BIT = 30.1
_FLUENT_BITS_PER_WORD, _MIN_LEAD_BITS_PER_WORD, _MIN_LEAD_BITS = 7, 3, 15


def clean(text: str) -> str:
    """`text` with accents composed, single spaces between words, and nothing invisible."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    return " ".join(unicodedata.normalize("NFC", text).split())


def clean_span(text: str, start: int, end: int) -> tuple[int, int]:
    """Where the characters from `start` to `end` are in `clean(text)`."""
    clean_end = len(clean(text[:end]))
    return max(0, clean_end - len(clean(text[start:end]))), clean_end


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
    codes = [None if tag is None else language_code(str(tag).strip()) for tag in listed]
    return codes[0], codes[-1]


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


def other_language(text: str, language: str, strictness: float = 1) -> str | None:
    """The language that `text` is plainly in, if that is not `language`.

    `strictness` scales the lead that the other language needs.
    """
    first_words = _LETTER_RUN.findall(text[:_DETECTION_CHARACTERS].lower())
    if len(first_words) < _MIN_DETECTION_WORDS or not _common_words(language):
        return None
    evidence = sum(map(_evidence, first_words, repeat(language)))
    if evidence >= _FLUENT_BITS_PER_WORD / strictness * len(first_words):
        return None  # This loads no other language's words.
    min_lead = strictness * max(_MIN_LEAD_BITS, _MIN_LEAD_BITS_PER_WORD * len(first_words))
    if sum(map(_most_evidence, first_words)) - evidence <= min_lead:
        return None  # The usual case: not even the best language for each word would lead.
    folded = [word.casefold() for word in first_words]
    rivals = {
        rival: sum(map(known.get, folded, repeat(0.0)))
        for rival, known in _in_every_language().items()
    }
    if language in ("zh", "ja"):  # They share too many characters to be told apart.
        del rivals["zh"], rivals["ja"]
    best = max(rivals, key=rivals.__getitem__)
    return best if rivals[best] - evidence > min_lead else None


@lru_cache(maxsize=65536)
def _evidence(word: str, language: str) -> float:
    evidence_of = _common_words(language)
    if word in evidence_of or word.isascii() or language in SEGMENTED:
        return evidence_of.get(word, 0.0)
    return evidence_of.get(spelling(word, language), 0.0)


@lru_cache(maxsize=65536)
def _most_evidence(word: str) -> float:
    folded = word.casefold()
    return max([known.get(folded, 0.0) for known in _in_every_language().values()])


@cache
def _in_every_language() -> dict[str, dict[str, float]]:
    """For each language, the evidence that each of its commonest words gives."""
    import wordfreq

    paths = sorted(wordfreq.available_languages("small").items())
    return {language: _read_evidence(path, _RIVAL_CENTIBELS) for language, path in paths}


@cache
def _common_words(language: str) -> dict[str, float]:
    import wordfreq

    path = wordfreq.available_languages("small").get(language)
    return _read_evidence(path, _LISTED_CENTIBELS) if path else {}


def _read_evidence(path: str, max_centibels: int) -> dict[str, float]:
    """wordfreq's file has a header, then the words of each centibel. Only its start is read."""
    with gzip.open(path) as file:
        bands = msgpack.Unpacker(file, read_size=1 << 14)
        bands.read_array_header()
        bands.skip()
        evidence: dict[str, float] = {}
        for centibels, band in enumerate(islice(bands, max_centibels)):
            evidence |= dict.fromkeys(band, (_UNLISTED_CENTIBELS - centibels) / _CENTIBELS_PER_BIT)
    return evidence
