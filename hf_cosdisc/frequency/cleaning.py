"""Text as a reader sees it, without the accidents of how it was typed or copied."""

import re
import unicodedata

# Soft hyphens, zero-width spaces, marks of direction and control characters. The joiners U+200C
# and U+200D are not here, since Persian and emoji are spelled with them.
INVISIBLE = (
    "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u200b\u200e\u200f"
    "\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
)
_INVISIBLE = re.compile(rf"\x1b\[[\d;]*m|[{INVISIBLE}]")  # A terminal's colour codes go whole.


def clean(text: str) -> str:
    """`text` with accents composed, single spaces between words, and nothing invisible."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    return " ".join(unicodedata.normalize("NFC", text).split())


def clean_span(text: str, start: int, end: int) -> tuple[int, int]:
    """Where the characters from `start` to `end` are in `clean(text)`."""
    clean_end = len(clean(text[:end]))
    return max(0, clean_end - len(clean(text[start:end]))), clean_end
