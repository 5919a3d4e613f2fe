"""The public data sets, from the folder in COSDISC_DATA. docs/results.md has its layout."""

import csv
import os
import sys
from pathlib import Path

from datasets import Dataset, DatasetInfo

from hf_cosdisc import load_pairs

BERT = "google-bert/bert-base-uncased"
DISTILBERT = "distilbert/distilbert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MBERT = "google-bert/bert-base-multilingual-cased"
MODERNBERT = "answerdotai/ModernBERT-base"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
E5 = "intfloat/e5-small-v2"
ROBERTA_LARGE = "FacebookAI/roberta-large"
BART = "facebook/bart-large-mnli"
WORD_MODELS = (
    *(BERT, "google-bert/bert-base-cased", DISTILBERT, ROBERTA, XLMR),
    *(MBERT, MPNET, MINILM, "openai-community/gpt2"),
)
TOKEN_MODELS = (BART, ROBERTA_LARGE, ROBERTA, DISTILBERT, XLMR, MBERT)
SENTENCE_MODELS = (BERT, MINILM, MPNET)
# WiC comes first where the two training sets pull apart.
WORD_SET_WEIGHTS = (3, 1)


def path(name: str) -> Path:
    if not os.environ.get("COSDISC_DATA"):
        sys.exit("Set COSDISC_DATA to the folder of public data. docs/results.md describes it.")
    return Path(os.environ["COSDISC_DATA"], name)


def short(model: str) -> str:
    return model.rpartition("/")[2]


def wic(split: str) -> Dataset:
    return _pairs(f"wic/{split}.data.txt", f"WiC {split}", "CC BY-NC 4.0")


def mcl_dev(language: str = "en") -> Dataset:
    return _pairs(f"mcl_wic/dev.{language}-{language}.data", f"MCL-WiC dev {language}")


def mcl_train() -> Dataset:
    return _pairs("mcl_wic/training.en-en.data", "MCL-WiC train", "CC BY-NC-SA 4.0")


def semcor() -> Path:
    return next(path("semcor").glob("*.t*gz"))


def word_training_sets() -> list[Dataset]:
    """WiC train, and every other lemma of MCL-WiC train, which lists four pairs for each."""
    mcl = _pairs("mcl_wic/training.en-en.data", "half of MCL-WiC train", "CC BY-NC-SA 4.0")
    return [wic("train"), mcl.select([n for n in range(len(mcl)) if n // 4 % 2 == 0])]


def comedi(name: str, code: str) -> Dataset:
    """Ratings of 3 and 4 count as the same meaning, and 1 and 2 as different."""

    def rows(file: str) -> list[dict[str, str]]:
        with path(f"comedi/dev/{name}/{file}").open(encoding="utf-8", newline="") as opened:
            return list(csv.DictReader(opened, delimiter="\t", quoting=csv.QUOTE_NONE))

    marked = {}
    for use in rows("uses.tsv"):
        text, (start, end) = use["context"], map(int, use["indices_target_token"].split(":"))
        if text[start:end].strip():
            marked[use["identifier"]] = f"{text[:start]}<t>{text[start:end]}</t>{text[end:]}"
    pairs = [
        {
            "word": row["lemma"],
            "sentence1": marked[row["identifier1"]],
            "sentence2": marked[row["identifier2"]],
            "label": int(float(row["median_cleaned"]) > 2),
            "language": code,
        }
        for row in rows("labels.tsv")
        if row["identifier1"] in marked and row["identifier2"] in marked
    ]
    return Dataset.from_list(pairs, info=DatasetInfo(dataset_name=f"CoMeDi dev {code}"))


def scws() -> Dataset:
    return _pairs("scws/ratings.txt", "SCWS")


def raw_c() -> Dataset:
    return _pairs("raw_c/raw-c.csv", "RAW-C")


def stsb(split: str, language: str = "en") -> Dataset:
    licence = "scores CC BY-SA 4.0, texts under their sources' terms"
    return _pairs(f"stsb/stsb-{language}-{split}.csv", f"STS-B {split}", licence)


def wikipedia() -> Path:
    return path("text/en_wiki.txt")


def uses(pairs: Dataset, side: int) -> list[tuple[str, tuple[int, int]]]:
    """One side of word pairs, as `compare` takes it."""
    columns = pairs.to_dict()
    spans = zip(columns[f"start{side}"], columns[f"end{side}"], strict=True)
    return list(zip(columns[f"sentence{side}"], spans, strict=True))


def _pairs(file: str, name: str, licence: str = "") -> Dataset:
    pairs = load_pairs(path(file))
    pairs.info.dataset_name, pairs.info.license = name, licence
    return pairs
