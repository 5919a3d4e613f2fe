"""Retrieval collections."""

import json
import random
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np

from evaluation.public_data import path
from hf_cosdisc.data.collections import find_collection
from hf_cosdisc.formula.statistics import CUT_OFF, ranking_measures
from hf_cosdisc.io.forks import cached_property

_SENTENCE = re.compile(r".+?(?:[。！？]|(?<=\w\w[a-zß)])[.!?](?=\s+[A-ZÄÖÜ])|$)", re.DOTALL)


@dataclass(frozen=True)
class Collection:
    name: str
    language: str
    queries: dict[str, str]
    corpus: dict[str, str]
    relevant: dict[str, set[str]]

    @cached_property
    def is_relevant(self) -> np.ndarray:
        """(queries, documents)."""
        return np.array([[key in self.relevant[q] for key in self.corpus] for q in self.queries])

    def ndcg(self, ranked: np.ndarray, rows=slice(None)) -> np.ndarray:
        """nDCG@10 of the documents' numbers, best first, for the queries in `rows`."""
        is_relevant = self.is_relevant[rows]
        hits = np.take_along_axis(is_relevant, ranked[:, :CUT_OFF], 1)
        counts = is_relevant.sum(1, keepdims=True)
        return ranking_measures(hits, np.arange(counts.max()) < counts)["ndcg@10"]

    def thinned(self, size: int) -> "Collection":
        """With `size` documents: all the relevant ones, and a random sample of the others."""
        relevant = set().union(*self.relevant.values())
        others = [key for key in self.corpus if key not in relevant]
        kept = relevant | set(random.Random(0).sample(others, size - len(relevant)))
        corpus = {key: text for key, text in self.corpus.items() if key in kept}
        return replace(self, corpus=corpus)


def cranfield() -> Collection:
    """The judgements number the queries by position. Grades from 1 to 4 are relevant."""
    queries = _smart("cranfield/cran.qry").values()
    rows = [line.split() for line in _text("cranfield/cranqrel").splitlines()]
    relevant = _grouped((query, document) for query, document, grade in rows if int(grade) > 0)
    by_position = {str(number): text for number, text in enumerate(queries, 1)}
    return Collection("Cranfield", "en", by_position, _smart("cranfield/cran.all.1400"), relevant)


def medline() -> Collection:
    relevant = _grouped(line.split()[:2] for line in _text("medline/MED.REL").splitlines())
    return Collection(
        "Medline", "en", _smart("medline/MED.QRY"), _smart("medline/MED.ALL"), relevant
    )


def xquad(language: str) -> Collection:
    """Find the sentence in which a question's answer starts, among all sentences."""
    queries, corpus, relevant = {}, {}, {}
    articles = json.loads(_text(f"xquad/xquad.{language}.json"))["data"]
    for paragraph in chain(*(article["paragraphs"] for article in articles)):
        ends = {}
        for sentence in _SENTENCE.finditer(paragraph["context"]):
            ends[str(len(corpus))] = sentence.end()
            corpus[str(len(corpus))] = " ".join(sentence[0].split())
        for question in paragraph["qas"]:
            start = question["answers"][0]["answer_start"]
            queries[question["id"]] = question["question"]
            relevant[question["id"]] = {next(key for key, end in ends.items() if end > start)}
    return Collection(f"XQuAD {language}", language, queries, corpus, relevant)


def beir(name: str, language: str, folder: str) -> Collection:
    read = find_collection(path(f"beir/{folder}"), "test")
    relevant = {query: set(grades) for query, grades in read.relevant.items()}
    return Collection(name, language, read.queries, read.corpus, relevant)


@cache
def collections() -> list[Collection]:
    return [
        cranfield(),
        medline(),
        xquad("en"),
        beir("SciFact", "en", "scifact"),
        beir("WikiQA", "en", "wikiqa"),
        beir("COVID-FAQ en", "en", "covid_faq_en"),
        beir("CoSQA", "en", "cosqa"),
        beir("LIMIT", "en", "limit_small"),
        xquad("de"),
        beir("COVID-FAQ de", "de", "covid_faq_de"),
        beir("SweFAQ", "sv", "swefaq_sv"),
        xquad("zh"),
    ]


def _smart(file: str) -> dict[str, str]:
    """Each record's text, which in Cranfield starts with its title."""
    records = re.split(r"^\.I +(\d+)\s*$", _text(file), flags=re.MULTILINE)[1:]
    return {
        str(int(number)): " ".join(record.partition(".W")[2].split())
        for number, record in zip(records[::2], records[1::2], strict=True)
    }


def _grouped(pairs) -> dict[str, set[str]]:
    relevant = defaultdict(set)
    for query, document in pairs:
        relevant[query].add(document)
    return dict(relevant)


def _text(file: str) -> str:
    return path(file).read_text("utf-8")
