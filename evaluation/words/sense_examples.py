"""Sense-tagged sentences for tuning, grouped by word: SemCor's, and model-written ones.

A language model wrote and labelled the files in `written_senses/`, and nobody has proofread them.
A row is one sense of a word, with an English gloss and three sentences. A test checks that the
words are not those of the sets that are measured.
"""

import csv
import zlib
from collections import defaultdict
from functools import cache
from pathlib import Path

from evaluation import public_data as data
from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.data.senses import TaggedUses, tagged_uses
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.inputs.targets import Use, parse_use

# A word's uses, in one list for each of its senses.
Senses = list[list[Use]]
WRITTEN = Path(__file__).with_name("written_senses")
_VALIDATION_PERCENT = 6


@cache
def written() -> dict[tuple[str, str], Senses]:
    """By language and word."""
    words = defaultdict(list)
    for file in sorted(WRITTEN.glob("*.tsv")):
        language = language_code(file.stem)
        with file.open(encoding="utf-8") as opened:
            for row in csv.DictReader(opened, delimiter="\t"):
                texts = row["sentence1"], row["sentence2"], row["sentence3"]
                uses = [parse_use(text, language).cleaned() for text in texts]
                words[language, row["word"].casefold()].append(uses)
    return dict(words)


def written_split() -> tuple[list[Senses], list[Senses]]:
    """The words to train on, and those to validate on."""
    training, validation = [], []
    for (_, word), senses in written().items():
        # The "v" makes this split independent of the public sets', which hashes the bare word.
        is_validated = zlib.crc32(f"v{word}".encode()) % 100 < _VALIDATION_PERCENT
        (validation if is_validated else training).append(senses)
    return training, validation


def written_pairs(languages: set[str]) -> LabelledPairs:
    """Pairs of the words to validate on, in these languages. Half have the same sense."""
    tags = [
        (use, f"word {word}", f"sense {sense}")
        for word, senses in enumerate(written_split()[1])
        for sense, uses in enumerate(senses)
        for use in uses
        if use.language in languages
    ]
    return TaggedUses.of(tags, "Model-written, other words").pairs(seed=0)


def semcor(without: set[str]) -> list[Senses]:
    """Its words, by part of speech, that have several senses and two uses of one of them."""
    tagged, words = tagged_uses(data.semcor(), "en"), defaultdict(lambda: defaultdict(list))
    for use, word, sense in zip(tagged.uses, tagged.groups, tagged.senses, strict=True):
        if word not in without:
            words[word, sense[0]][sense].append(use)  # A sense key starts with the part of speech.
    by_word = (list(senses.values()) for senses in words.values())
    return [senses for senses in by_word if len(senses) > 1 and max(map(len, senses)) > 1]
