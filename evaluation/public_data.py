"""The public data sets, from the folder in COSDISC_DATA. docs/results.md has its layout."""

import csv
import html
import os
import re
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
E5 = "intfloat/e5-small-v2"
WORD_MODELS = (
    *(BERT, "google-bert/bert-base-cased", DISTILBERT, ROBERTA, XLMR),
    *("google-bert/bert-base-multilingual-cased", MPNET, MINILM, "openai-community/gpt2"),
)
SENTENCE_MODELS = (BERT, MINILM, MPNET)
WMT_LANGUAGES = ("de", "ru", "zh")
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


def word_training_sets() -> list[Dataset]:
    """WiC train, and every other lemma of MCL-WiC train, which lists four pairs for each."""
    mcl = _pairs("mcl_wic/training.en-en.data", "half of MCL-WiC train", "CC BY-NC-SA 4.0")
    return [wic("train"), mcl.select([n for n in range(len(mcl)) if n // 4 % 2 == 0])]


def scws() -> Dataset:
    return _pairs("scws/ratings.txt", "SCWS")


def raw_c() -> Dataset:
    return _pairs("raw_c/raw-c.csv", "RAW-C")


def stsb(split: str) -> Dataset:
    licence = "scores CC BY-SA 4.0, texts under their sources' terms"
    return _pairs(f"stsb/stsb-en-{split}.csv", f"STS-B {split}", licence)


def wmt17(language: str) -> Dataset:
    """Translations into English, unescaped and with their punctuation joined up again."""
    with path(f"wmt17/testset_{language}-en.tsv").open(encoding="utf-8", newline="") as file:
        rows = [
            {
                "sentence1": _detokenised(row["translation"]),
                "sentence2": _detokenised(row["reference"]),
                "label": float(row["HUMAN_score"]),
            }
            for row in csv.DictReader(file, delimiter="\t")
        ]
    return Dataset.from_list(rows, info=DatasetInfo(dataset_name=f"WMT17 {language}-en"))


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


def _detokenised(text: str) -> str:
    text = html.unescape(text).replace(" @-@ ", "-")
    return re.sub(r" (?=[.,;:!?%)]|'(?:s|t|re|ve|ll|d|m)\b)|(?<=[($]) ", "", text)
