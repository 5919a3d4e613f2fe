"""bert-score's F1 with its own default model and layer for a language."""

import bert_score
import numpy as np
import torch
from datasets import Dataset

from evaluation import public_data as data
from evaluation.cached import remembered
from hf_cosdisc.encoder.network import quick_linear_layers

# What bert-score picks, under the models' present names.
DEFAULTS = {"en": (data.ROBERTA_LARGE, 17), "de": (data.MBERT, 9)}


def peer_scores(pairs: Dataset, language: str) -> np.ndarray:
    """(2, pairs): without idf, and with it."""
    predictions, references = list(pairs["sentence1"]), list(pairs["sentence2"])

    def compute() -> dict[str, np.ndarray]:
        peer = bert_score.BERTScorer(*DEFAULTS[language], nthreads=0)
        _run_each_batch_once(peer._model)
        with quick_linear_layers(torch.device(peer.device), 768):  # The same arithmetic, sooner.
            plain = peer.score(predictions, references, batch_size=24)[2]
            peer._idf = True
            peer.compute_idf(references)
            weighted = peer.score(predictions, references, batch_size=24)[2]
        return {"f1": torch.stack([plain, weighted]).numpy()}

    key = bert_score.__version__, DEFAULTS[language], predictions, references
    return remembered(key, compute)["f1"]


def _run_each_batch_once(model: torch.nn.Module) -> None:
    """idf changes the weights and not the vectors."""
    forward, outputs = model.forward, {}

    def recalled(ids, **options):
        key = repr(ids.tolist())
        if key not in outputs:
            outputs[key] = forward(ids, **options)[0]
        return (outputs[key].clone(),)

    model.forward = recalled
