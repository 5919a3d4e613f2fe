"""Word pairs in languages other than English, split by word into training and held-out pairs.

Every multilingual fit is calibrated and measured on the held-out pairs. Only the tuned one reads
the training pairs. The spare pairs and the homonyms serve as further checks.
"""

import csv
import lzma
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, groupby
from pathlib import Path

from evaluation import public_data as data
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.inputs.lemmas import word_key

BY, BY_SA, BY_NC, BY_NC_SA = "CC BY 4.0", "CC BY-SA 4.0", "CC BY-NC 4.0", "CC BY-NC-SA 4.0"
HELD_OUT_SHARE = 0.33
# The package's tests of the default use these, so no fit may learn them.
TESTED_WORDS = {("de", "bank"), ("de", "schloss"), ("de", "schloß")}
# Its share-alike terms allow commercial use and MCL-WiC's forbid it, so no adapter reads both.
NOT_TUNED_ON = "SweWiC"
_SPARE = 300
_COMEDI = {"zh": "chinese", "de": "german", "nb": "norwegian"}
_COMEDI |= {"ru": "russian", "es": "spanish", "sv": "swedish"}


@dataclass(frozen=True)
class Source:
    """A data set. `measured` is the most held-out pairs to keep, and tuning draws `drawn` pairs.

    A set from which none are drawn is held out whole, except for `NOT_TUNED_ON`, which is split.
    """

    pairs: LabelledPairs
    measured: int
    drawn: int = 0


def sources() -> Iterator[Source]:
    for code in "ar", "fr", "ru", "zh":
        file = f"mcl_wic/dev.{code}-{code}.data"
        yield Source(_read(file, f"MCL-WiC dev {code}", BY_NC_SA), 400, 1300)
    drawn_from_xl_wic = {"bg": 700, "da": 700, "zh": 1500}
    for code in "bg", "da", "et", "fa", "hr", "ja", "ko", "nl", "zh":
        pairs = _read(f"xl_wic/valid.{code}.txt", f"XL-WiC dev {code}", BY_NC)
        yield Source(pairs, 300, drawn_from_xl_wic.get(code, 0))
    yield Source(_converted("xlwic_de", "XL-WiC dev de", BY_NC), 600, 2200)
    yield Source(_converted("xlwic_fr", "XL-WiC dev fr", BY_NC), 400, 1700)
    yield Source(_converted("swewic", NOT_TUNED_ON, BY_SA), 500)
    yield Source(_converted("wicita", "WiC-ITA"), 400, 1200)
    yield Source(_converted("russe_ru", "RUSSE"), 400, 1000)
    yield Source(_converted("sawc_es", "SAW-C"), 300, 500)
    # Some of these translate WordNet's examples, which WiC's own pairs are drawn from.
    yield Source(_converted("omw", "MultiWordNet it", "CC BY 3.0", only="it"), 300)
    for code, name in _COMEDI.items():
        yield Source(labelled_pairs(data.comedi(name, code), targets=True), 200)
    for code in "de", "zh":
        pairs = _read(f"am2ico/{code}/dev.tsv", f"AM2iCo dev {code}-en", BY, (code, "en"))
        yield Source(_by_lemma(pairs), 200, 300)
    for code in "fi", "tr":
        pairs = _converted(f"am2ico_{code}", f"AM2iCo train {code}-en", BY)
        yield Source(_by_lemma(pairs), 200, 700)


@cache
def split() -> tuple[list[Source], list[LabelledPairs], list[LabelledPairs]]:
    """The sources with their training pairs only, and two samples of each one's held-out pairs.

    The first sample is calibrated and measured on. The second has spare pairs, which are not in it.
    """
    every = list(sources())
    whole = (s.pairs for s in every if not s.drawn and s.pairs.name != NOT_TUNED_ON)
    reserved = TESTED_WORDS.union(*map(_words, whole))
    checked = set(_words(homonyms()))

    def is_held_out(word: tuple[str, str]) -> bool:
        return word in reserved or _is_held_out_by_hash(word[1])

    training, held_out, spare = [], [], []
    for source in every:
        words = _words(source.pairs)
        usable = source.pairs.subset([is_held_out(w) and w not in TESTED_WORDS for w in words])
        held_out.append(sampled(usable, source.measured))
        measured = set(zip(held_out[-1].first, held_out[-1].second, strict=True))
        is_spare = [pair not in measured for pair in zip(usable.first, usable.second, strict=True)]
        # CoMeDi's other pairs reuse the measured sentences, and AM2iCo's thresholds have no slopes.
        if any(is_spare) and not usable.name.startswith(("CoMeDi", "AM2iCo")):
            spare.append(sampled(usable.subset(is_spare), _SPARE))
        if source.drawn:
            pairs = source.pairs.subset([not is_held_out(w) and w not in checked for w in words])
            training.append(replace(source, pairs=pairs))
    return training, held_out, spare


def unread() -> LabelledPairs:
    """Pairs of the Swedish words that neither the adapter nor any threshold was fitted on."""
    pairs = _converted("swewic", f"{NOT_TUNED_ON}, other words", BY_SA)
    fitted = set().union(*map(_words, split()[1]))
    is_unread = [not _is_held_out_by_hash(w[1]) and w not in fitted for w in _words(pairs)]
    return sampled(pairs.subset(is_unread), 1000)


def homonyms() -> LabelledPairs:
    """Short pairs that a language model wrote and labelled. Nothing is fitted or chosen on them.

    A word has two sentences for each of two senses, which make four "different" pairs and two
    "same" ones. These are listed twice, so that the set is balanced.
    """
    with Path(__file__).with_name("language_homonyms.tsv").open(encoding="utf-8") as opened:
        uses = list(csv.DictReader(opened, delimiter="\t"))
    rows = [
        {
            "word": word,
            "sentence1": first["sentence"],
            "sentence2": second["sentence"],
            "language": first["language"],
            "label": int(first["sense"] == second["sense"]),
        }
        for word, of_word in groupby(uses, lambda use: use["word"])
        for first, second in combinations(of_word, 2)
    ]
    rows += [row for row in rows if row["label"]]
    return replace(labelled_pairs(rows, targets=True), name="Homonyms")


def sampled(pairs: LabelledPairs, most: int) -> LabelledPairs:
    rows = set(random.Random(0).sample(range(len(pairs)), min(most, len(pairs))))
    return pairs.subset([row in rows for row in range(len(pairs))])


def _is_held_out_by_hash(word: str) -> bool:
    """So that a word is on the same side in every set."""
    return zlib.crc32(word.encode()) % 100 < 100 * HELD_OUT_SHARE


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
