"""The rated texts and the challenges that the metric is fitted on, and those it is reported on.

Large sets are sampled by segment, so that all of a sampled segment's outputs can be compared.
"""

import csv
import html
import re
import zlib
from dataclasses import dataclass

import pandas as pd

from evaluation.public_data import path

BIOMEDICAL = ("de", "es", "fr", "it", "pt", "ru", "zh")


@dataclass(frozen=True, eq=False)
class Rated:
    """`rows` has the columns segment, hypothesis, references (a list) and score (higher is better).

    A challenge has two rows for each segment: the right text scores 1 and the wrong one 0.
    """

    name: str
    language: str
    rows: pd.DataFrame
    licence: str = ""

    def sampled(self, segments: int, outputs: int | None = None) -> "Rated":
        """So many segments, with at most so many outputs each. A larger sample holds a smaller."""
        kept = sorted(set(self.rows.segment), key=_checksum)[:segments]
        rows = self.rows[self.rows.segment.isin(kept)]
        if outputs:
            rows = rows.sample(frac=1, random_state=0).groupby("segment").head(outputs).sort_index()
        return Rated(self.name, self.language, rows.reset_index(drop=True), self.licence)


def _checksum(value: object) -> int:
    return zlib.crc32(str(value).encode())


def _table(file: str, quoting: int = csv.QUOTE_NONE) -> pd.DataFrame:
    texts = dict.fromkeys(["reference", "hypothesis", "segment"], str)
    return pd.read_csv(path(file), sep="\t", quoting=quoting, keep_default_na=False, dtype=texts)


def _rated(name: str, language: str, rows: pd.DataFrame, licence: str = "") -> Rated:
    references = [[text for text in cell.split(" ||| ") if text.strip()] for cell in rows.reference]
    rows = rows.assign(references=references)
    has_texts = (rows.hypothesis.str.strip() != "") & (rows.references.map(len) > 0)
    return Rated(name, language, rows[has_texts].reset_index(drop=True), licence)


def _ratings(name: str, file: str, language: str, licence: str = "", score: str = "score") -> Rated:
    rows = _table(f"ratings/{file}.tsv.xz").query("language == @language")
    return _rated(name, language, rows.assign(score=rows[score].astype(float)), licence)


def _direct_assessments(name: str, file: str) -> Rated:
    rows = _table(file, csv.QUOTE_MINIMAL).rename(columns=str.lower)
    rows = rows.rename(columns={"translation": "hypothesis", "human_score": "score"})
    return _rated(name, "en", rows.assign(segment=[f"{name}:{n}" for n in rows.index]))


def training_ratings() -> list[Rated]:
    """Translations into eight languages. Few outputs of many segments tell most for their cost."""
    apache = "Apache-2.0"
    return [
        *(
            _direct_assessments(f"WMT16 {source}-en", f"wmt16/{source}-en.tsv")
            for source in ("cs", "de", "ru")
        ),
        _ratings("WMT20 MQM zh-en", "wmt20_mqm_zhen", "en", apache).sampled(200, 3),
        _ratings("WMT20 MQM en-de", "wmt20_mqm_ende", "de", apache).sampled(300, 3),
        _ratings("WMT21 MQM en-de", "wmt21_mqm_ende", "de", apache).sampled(350, 3),
        _ratings("WMT16 en-ru", "wmt16_da_enru", "ru"),
        _ratings("WMT21 MQM en-ru", "wmt21_mqm_enru", "ru").sampled(350, 3),
        *(
            _ratings(f"Bio MQM en-{code}", "biomqm", code, apache, "z").sampled(250, 3)
            for code in BIOMEDICAL
        ),
    ]


def wmt17() -> list[Rated]:
    """Unescaped, and with the punctuation joined up again. The text stays lower-cased."""
    sets = []
    for source in "de", "ru", "zh":
        rated = _direct_assessments(f"WMT17 {source}-en", f"wmt17/testset_{source}-en.tsv")
        texts = {side: rated.rows[side].map(_detokenised) for side in ("hypothesis", "reference")}
        sets.append(_rated(rated.name, "en", rated.rows.assign(**texts)))
    return sets


def _detokenised(text: str) -> str:
    text = html.unescape(text).replace(" @-@ ", "-")
    return re.sub(r" (?=[.,;:!?%)]|'(?:s|t|re|ve|ll|d|m)\b)|(?<=[($]) ", "", text)


def ted() -> Rated:
    """English to German: 13 systems' translations of the same segments, with their MQM scores."""
    errors = _table("ted_mqm/mqm_ted_ende.tsv")
    texts = {
        (row.system, str(row.seg_id)): re.sub("</?v>", "", row.target)
        for row in errors.itertuples()
    }
    lines = path("ted_mqm/mqm_ted_ende.avg_seg_scores.tsv").read_text("utf-8").splitlines()[1:]
    rows = [
        (segment, system, texts[system, segment], texts["ref", segment], float(score))
        for system, score, segment in map(str.split, lines)
        if not system.startswith("ref") and (system, segment) in texts and score != "None"
    ]
    columns = ["segment", "system", "hypothesis", "reference", "score"]
    return _rated("TED en-de", "de", pd.DataFrame(rows, columns=columns))


def other_languages() -> list[Rated]:
    """For reporting only."""
    paragraphs = (
        _ratings(f"WMT24 en-{code}", "wmt24_esa", code).sampled(200, 5)
        for code in ("cs", "hi", "ja", "zh")
    )
    return [ted(), _ratings("WMT23 en-de", "wmt23_mqm_ende", "de").sampled(200, 5), *paragraphs]


def other_tasks() -> list[Rated]:
    """For reporting only: summaries, text from data, and a set with COMET's scores into English."""
    return [
        _ratings("SummEval", "summeval_cased", "en").sampled(50, 8),
        _ratings("REALSumm", "realsumm", "en").sampled(100, 5),
        _ratings("WebNLG en", "webnlg2020", "en").sampled(178, 4),
        _ratings("WebNLG ru", "webnlg2020", "ru").sampled(110, 4),
        _ratings("WMT23 he-en", "wmt23_mqm_heen", "en").sampled(200, 4),
    ]


def answers(source: str, questions: int) -> Rated:
    """EVOUNA's answers to questions from "TQ", for fitting, or from "NQ", for reporting."""
    rows = _table("ratings/evouna.tsv.xz").query("pair == @source")
    return _rated(f"EVOUNA {source}", "en", rows, "Apache-2.0").sampled(questions)


def challenge(name: str, language: str, triples: pd.DataFrame, licence: str = "") -> Rated:
    """From a table with the columns reference, good and bad."""
    triples = triples.drop_duplicates(["reference", "good", "bad"])
    triples = triples.assign(segment=[f"{name}:{n}" for n in range(len(triples))])
    good = triples.assign(hypothesis=triples.good, score=1.0)
    bad = triples.assign(hypothesis=triples.bad, score=0.0)
    return _rated(name, language, pd.concat([good, bad]), licence)


def _part(file: str, training: bool) -> pd.DataFrame:
    """A third of a challenge's references are for fitting, and the others for reporting."""
    rows = _table(f"challenges/{file}.tsv.xz")
    return rows[(rows.reference.map(_checksum) % 3 == 0) == training]


def menli(training: bool) -> list[Rated]:
    """A paraphrase against a copy with one wrong number, negation or name."""
    rows = _part("menli_paws", training)
    kinds = {"num": "number", "neg": "negation", "name": "name"}
    return [
        challenge(f"MENLI {kind}", "en", rows[rows.category == key], "MIT").sampled(
            120 if training else 300
        )
        for key, kind in kinds.items()
    ]


def semantoneg(training: bool) -> Rated:
    """A negated antonym, which is a paraphrase, against a negation or an antonym alone."""
    rows = _part("semantoneg", training)
    return challenge("SemAntoNeg", "en", rows, "CC BY-SA 4.0").sampled(200 if training else 600)
