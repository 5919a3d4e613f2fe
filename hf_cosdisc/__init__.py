"""Frequency-discounted cosine similarity for Hugging Face models."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hf_cosdisc.auditing.audit import audit
    from hf_cosdisc.auditing.report import Report
    from hf_cosdisc.data.pairs import load_pairs
    from hf_cosdisc.errors import InputError
    from hf_cosdisc.fits.pipeline import Comparison
    from hf_cosdisc.formula.similarity import discounted_cos_sim
    from hf_cosdisc.frequency.table import FrequencyTable
    from hf_cosdisc.integrations.attach import attach, load_sentence_transformer
    from hf_cosdisc.metric.explanation import Explanation, explain
    from hf_cosdisc.metric.systems import SystemComparison, compare_systems
    from hf_cosdisc.metric.trainer import make_compute_metrics
    from hf_cosdisc.model import CosDisc
    from hf_cosdisc.retrieval.audit import audit_retrieval
    from hf_cosdisc.retrieval.reranker import Reranker
    from hf_cosdisc.retrieval.thresholds import carry_threshold
    from hf_cosdisc.training.lora import Tuning
    from hf_cosdisc.training.trainer import DiscountTrainer
    from hf_cosdisc.words.change import ChangeRanking, rank_change
    from hf_cosdisc.words.index import WordIndex
    from hf_cosdisc.words.search import SearchForms
    from hf_cosdisc.words.senses import Senses, cluster_uses, find_senses

__version__ = "0.3.0.dev0"

METRIC_PATH = str(Path(__file__).parent / "integrations" / "cosdisc")

# Each name is imported when first used, so that importing the package loads no torch.
_HOMES = {
    "ChangeRanking": "words.change",
    "Comparison": "fits.pipeline",
    "CosDisc": "model",
    "DiscountTrainer": "training.trainer",
    "Explanation": "metric.explanation",
    "FrequencyTable": "frequency.table",
    "InputError": "errors",
    "Report": "auditing.report",
    "Reranker": "retrieval.reranker",
    "SearchForms": "words.search",
    "Senses": "words.senses",
    "SystemComparison": "metric.systems",
    "Tuning": "training.lora",
    "WordIndex": "words.index",
    "attach": "integrations.attach",
    "audit": "auditing.audit",
    "audit_retrieval": "retrieval.audit",
    "carry_threshold": "retrieval.thresholds",
    "cluster_uses": "words.senses",
    "compare_systems": "metric.systems",
    "discounted_cos_sim": "formula.similarity",
    "explain": "metric.explanation",
    "find_senses": "words.senses",
    "load_pairs": "data.pairs",
    "load_sentence_transformer": "integrations.attach",
    "make_compute_metrics": "metric.trainer",
    "rank_change": "words.change",
}

__all__ = [
    "METRIC_PATH",
    "ChangeRanking",
    "Comparison",
    "CosDisc",
    "DiscountTrainer",
    "Explanation",
    "FrequencyTable",
    "InputError",
    "Report",
    "Reranker",
    "SearchForms",
    "Senses",
    "SystemComparison",
    "Tuning",
    "WordIndex",
    "attach",
    "audit",
    "audit_retrieval",
    "carry_threshold",
    "cluster_uses",
    "compare_systems",
    "discounted_cos_sim",
    "explain",
    "find_senses",
    "load_pairs",
    "load_sentence_transformer",
    "make_compute_metrics",
    "rank_change",
]


if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
