"""Word pairs in languages other than English, split by word into training and held-out pairs.

Every multilingual fit is calibrated and measured on the held-out pairs. Only the tuned one reads
the training pairs.
"""

import csv
import lzma
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from evaluation import public_data as data
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.inputs.lemmas import word_key

BY, BY_SA, BY_NC, BY_NC_SA = "CC BY 4.0", "CC BY-SA 4.0", "CC BY-NC 4.0", "CC BY-NC-SA 4.0"
HELD_OUT_SHARE = 0.33
# The package's tests of the default use these, so no fit may learn them.
TESTED_WORDS = {("de", "bank"), ("de", "schloss"), ("de", "schloß")}
_COMEDI = {"zh": "chinese", "de": "german", "nb": "norwegian"}
_COMEDI |= {"ru": "russian", "es": "spanish", "sv": "swedish"}


@dataclass(frozen=True)
class Source:
    """A data set. `measured` is the most held-out pairs to keep, and tuning draws `drawn` pairs.

    A set from which none are drawn is held out whole.
    """

    pairs: LabelledPairs
    measured: int
    drawn: int = 0


def sources() -> Iterator[Source]:
    for code in "ar", "fr", "ru", "zh":
        file = f"mcl_wic/dev.{code}-{code}.data"
        yield Source(_read(file, f"MCL-WiC dev {code}", BY_NC_SA), 400, 2000)
    drawn_from_xl_wic = {"bg": 1200, "da": 1000, "zh": 1600}
    for code in "bg", "da", "et", "fa", "hr", "ja", "ko", "nl", "zh":
        pairs = _read(f"xl_wic/valid.{code}.txt", f"XL-WiC dev {code}", BY_NC)
        yield Source(pairs, 300, drawn_from_xl_wic.get(code, 0))
    yield Source(_converted("xlwic_de", "XL-WiC dev de", BY_NC), 600, 3300)
    yield Source(_converted("xlwic_fr", "XL-WiC dev fr", BY_NC), 400, 2400)
    yield Source(_converted("swewic", "SweWiC", BY_SA), 500, 3000)
    yield Source(_converted("wicita", "WiC-ITA"), 400, 1800)
    yield Source(_converted("russe_ru", "RUSSE"), 400, 1600)
    yield Source(_converted("sawc_es", "SAW-C"), 300, 900)
    # Some of these translate WordNet's examples, which WiC's own pairs are drawn from.
    yield Source(_converted("omw", "MultiWordNet it", "CC BY 3.0", only="it"), 300)
    for code, name in _COMEDI.items():
        yield Source(labelled_pairs(data.comedi(name, code), targets=True), 200)
    for code in "de", "zh":
        pairs = _read(f"am2ico/{code}/dev.tsv", f"AM2iCo dev {code}-en", BY, (code, "en"))
        yield Source(_by_lemma(pairs), 200, 400)
    for code in "fi", "tr":
        pairs = _converted(f"am2ico_{code}", f"AM2iCo train {code}-en", BY)
        yield Source(_by_lemma(pairs), 200, 1000)


@cache
def split() -> tuple[list[Source], list[LabelledPairs]]:
    """The sources with their training pairs only, and a sample of each one's held-out pairs."""
    every = list(sources())
    whole = (source.pairs for source in every if not source.drawn)
    reserved = TESTED_WORDS.union(*map(_words, whole))

    def is_held_out(word: tuple[str, str]) -> bool:
        """By a hash, so that a word is on the same side in every set."""
        return word in reserved or zlib.crc32(word[1].encode()) % 100 < 100 * HELD_OUT_SHARE

    training, held_out = [], []
    for source in every:
        words = _words(source.pairs)
        usable = [is_held_out(word) and word not in TESTED_WORDS for word in words]
        held_out.append(sampled(source.pairs.subset(usable), source.measured))
        if source.drawn:
            pairs = source.pairs.subset([not is_held_out(word) for word in words])
            training.append(replace(source, pairs=pairs))
    return training, held_out


def sampled(pairs: LabelledPairs, most: int) -> LabelledPairs:
    rows = set(random.Random(0).sample(range(len(pairs)), min(most, len(pairs))))
    return pairs.subset([row in rows for row in range(len(pairs))])


def _words(pairs: LabelledPairs) -> list[tuple[str, str]]:
    return [(use.language, word) for use, word in zip(pairs.first, pairs.groups, strict=True)]


def _by_lemma(pairs: LabelledPairs) -> LabelledPairs:
    """AM2iCo names a pair by an inflected form."""
    return replace(pairs, groups=[word_key(use.target, use.language) for use in pairs.first])


def _read(
    file: str, name: str, licence: str, language: tuple[str, str] | None = None
) -> LabelledPairs:
    pairs = labelled_pairs(data.path(file), targets=True, language=language)
    return replace(pairs, name=name, licence=licence)


def _converted(file: str, name: str, licence: str = "", only: str | None = None) -> LabelledPairs:
    """A set in `wic_more/`. With `only`, its pairs in that language."""

    def marked(row: dict[str, str], side: int) -> str:
        text, start, end = row[f"sentence{side}"], int(row[f"start{side}"]), int(row[f"end{side}"])
        return f"{text[:start]}<t>{text[start:end]}</t>{text[end:]}"

    with lzma.open(data.path(f"wic_more/{file}.tsv.xz"), "rt", encoding="utf-8") as opened:
        rows = [
            {
                "word": row["word"],
                "sentence1": marked(row, 1),
                "sentence2": marked(row, 2),
                "language1": row["language"].split("-")[0],
                "language2": row["language"].split("-")[-1],
                "label": int(row["label"]),
            }
            for row in csv.DictReader(opened, delimiter="\t", quoting=csv.QUOTE_NONE)
            if only in (None, row["language"])
        ]
    return replace(labelled_pairs(rows, targets=True), name=name, licence=licence)
