"""Texts that have nothing to do with each other, to learn what chance alone scores."""

import json
from importlib.resources import files
from itertools import permutations

from hf_cosdisc.encoding.targets import Use

# A signature names this in place of the baseline. Any change here needs a new number.
BASELINE = 1


def unrelated_pairs(first: str, second: str) -> tuple[list[Use], list[Use]]:
    """The two sides of pairs in these languages. Each text is in many, and runs once."""
    one, other = _sentences(first), _sentences(second)
    pairs = list(permutations(range(len(one)), 2))
    return [one[n] for n, _ in pairs], [other[n] for _, n in pairs]


def _sentences(language: str) -> list[Use]:
    """The same topics in each language. English stands in for the others, since passages of
    drawn words are more like each other than real texts are."""
    written = json.loads(files(__package__).joinpath("unrelated.json").read_text("utf-8"))
    code = language if language in written else "en"
    return [Use(text, (), code).cleaned() for text in written[code]]
