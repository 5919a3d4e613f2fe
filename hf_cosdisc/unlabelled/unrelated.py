"""Texts that have nothing to do with each other, to learn what chance alone scores."""

from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.frequency.table import default_table
from hf_cosdisc.unlabelled.reference import reference_passages

# A signature names this in place of the baseline. Any change here needs a new number.
BASELINE = 1
_TEXTS, _PARTNERS = 40, 5


def unrelated_pairs(first: str, second: str) -> tuple[list[Use], list[Use]]:
    """The two sides of pairs in these languages. Each text is in several, and runs once."""
    one, other = _passages(first)[::2], _passages(second)[1::2]
    # Neighbours in the reference text share a topic.
    steps = range(_TEXTS // 4, _TEXTS // 4 + 3 * _PARTNERS, 3)
    pairs = [(one[n], other[(n + step) % _TEXTS]) for n in range(_TEXTS) for step in steps]
    return [use for use, _ in pairs], [use for _, use in pairs]


def _passages(language: str) -> list[Use]:
    language = language if len(default_table(language)) else "en"
    passages = reference_passages(language)
    spread = passages[:: len(passages) // (2 * _TEXTS)][: 2 * _TEXTS]
    return [Use(text, (), language).cleaned() for text in spread]
