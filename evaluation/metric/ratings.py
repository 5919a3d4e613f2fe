"""People's ratings of machine translations: WMT16, WMT17 and the TED talks."""

import csv
import html
import re

from datasets import Dataset, DatasetInfo

from evaluation.public_data import path
from evaluation.speed.timing import has_bfloat16
from hf_cosdisc import CosDisc, DiscountTrainer


def wmt16() -> list[Dataset]:
    sets = []
    for language in ("cs", "de", "ru"):
        rows = [
            _rated(row["translation"], row["reference"], row["human_score"])
            for row in _rows(f"wmt16/{language}-en.tsv")
        ]
        sets.append(_named(rows, f"WMT16 {language}-en"))
    return sets


def fitted_on_wmt16(name: str) -> CosDisc:
    dtype = "bfloat16" if has_bfloat16() else "float32"
    return DiscountTrainer(name, wmt16(), level="tokens", dtype=dtype).train()


def wmt17() -> list[Dataset]:
    """Unescaped, and with the punctuation joined up again. The text stays lower-cased."""
    sets = []
    for language in ("de", "ru", "zh"):
        rows = [
            _rated(*map(_detokenised, (row["translation"], row["reference"])), row["HUMAN_score"])
            for row in _rows(f"wmt17/testset_{language}-en.tsv")
        ]
        sets.append(_named(rows, f"WMT17 {language}-en"))
    return sets


def ted() -> Dataset:
    """English to German: 13 systems' translations of the same segments, with their MQM scores."""
    texts = {
        (row["system"], row["seg_id"]): re.sub("</?v>", "", row["target"])
        for row in _rows("ted_mqm/mqm_ted_ende.tsv", csv.QUOTE_NONE)
    }
    lines = path("ted_mqm/mqm_ted_ende.avg_seg_scores.tsv").read_text("utf-8").splitlines()[1:]
    rows = [
        _rated(texts[system, segment], texts["ref", segment], score)
        | {"system": system, "segment": segment}
        for system, score, segment in map(str.split, lines)
        if not system.startswith("ref") and (system, segment) in texts and score != "None"
    ]
    return _named(rows, "TED en-de")


def _rows(file: str, quoting: int = csv.QUOTE_MINIMAL) -> list[dict[str, str]]:
    with path(file).open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened, delimiter="\t", quoting=quoting))


def _rated(translation: str, reference: str, rating: str) -> dict[str, object]:
    return {"sentence1": translation, "sentence2": reference, "label": float(rating)}


def _named(rows: list[dict[str, object]], name: str) -> Dataset:
    return Dataset.from_list(rows, info=DatasetInfo(dataset_name=name))


def _detokenised(text: str) -> str:
    text = html.unescape(text).replace(" @-@ ", "-")
    return re.sub(r" (?=[.,;:!?%)]|'(?:s|t|re|ve|ll|d|m)\b)|(?<=[($]) ", "", text)
