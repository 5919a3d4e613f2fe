"""What users would run instead: bert-score, chrF, and for answers, token F1 and containment."""

import re
import string
from collections import Counter
from collections.abc import Callable

import bert_score
import numpy as np
import torch
from sacrebleu import CHRF
from transformers import AutoTokenizer

from evaluation import public_data as data
from evaluation.cached import remembered
from evaluation.metric.sets import Rated
from evaluation.speed.timing import has_bfloat16

# What bert-score picks for a language, under the models' present names.
_MODELS = {"en": (data.ROBERTA_LARGE, 17), "zh": ("google-bert/bert-base-chinese", 8)}
_OTHER_LANGUAGES = data.MBERT, 9
# Models run in this precision, ours and bert-score's alike. It is about twice as fast.
DTYPE = "bfloat16" if has_bfloat16() else "float32"


def bert_scorer(
    language: str, dtype: str = "float32", weights_of: Callable[[str], str] = str
) -> bert_score.BERTScorer:
    """bert-score as it was published. `weights_of` says where to load a named model from."""
    name, layer = _MODELS.get(language, _OTHER_LANGUAGES)
    scorer = bert_score.BERTScorer(weights_of(name), layer, nthreads=0)
    if name == data.ROBERTA_LARGE:
        # It asks for a space before the first word in a way that transformers 5 ignores.
        scorer._tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
        if not scorer._tokenizer.tokenize("Paris")[0].startswith("Ġ"):
            raise RuntimeError("RoBERTa's tokenizer has dropped the leading space.")
    scorer._model.to(getattr(torch, dtype))
    scorer._model.register_forward_hook(lambda _, __, output: (output[0].float(),))
    return scorer


def bert_scores(rated: Rated) -> dict[str, np.ndarray]:
    """Each row's "precision", "recall" and "f1"."""
    texts = list(rated.rows.hypothesis), list(rated.rows.references)

    def compute() -> dict[str, np.ndarray]:
        scores = bert_scorer(rated.language, DTYPE).score(*texts, batch_size=16)
        return dict(zip(("precision", "recall", "f1"), map(np.array, scores), strict=True))

    return remembered((bert_score.__version__, DTYPE, rated.language, texts), compute)


def chrf(rated: Rated) -> np.ndarray:
    metric, rows = CHRF(), rated.rows.itertuples()
    return np.array([metric.sentence_score(row.hypothesis, row.references).score for row in rows])


def token_f1(rated: Rated) -> np.ndarray:
    """As in SQuAD's evaluation."""

    def f1(answer: list[str], gold: list[str]) -> float:
        return 2 * (Counter(answer) & Counter(gold)).total() / max(1, len(answer) + len(gold))

    return _best_over_references(rated, f1)


def containment(rated: Rated) -> np.ndarray:
    """Whether the normalised gold answer is a substring of the normalised output."""
    return _best_over_references(rated, lambda answer, gold: " ".join(gold) in " ".join(answer))


def _best_over_references(
    rated: Rated, score: Callable[[list[str], list[str]], float]
) -> np.ndarray:
    def words(text: str) -> list[str]:
        text = text.lower().translate(str.maketrans("", "", string.punctuation))
        return re.sub(r"\b(a|an|the)\b", " ", text).split()

    best = [
        max(score(words(row.hypothesis), words(gold)) for gold in row.references)
        for row in rated.rows.itertuples()
    ]
    return np.array(best, float)
