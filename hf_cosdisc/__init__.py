"""Frequency-discounted cosine similarity for Hugging Face models."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `_MODULES` again, for type checkers. A test keeps the two alike.
    from hf_cosdisc.auditing.audit import audit as audit
    from hf_cosdisc.auditing.report import Report as Report
    from hf_cosdisc.data.pairs import load_pairs as load_pairs
    from hf_cosdisc.errors import InputError as InputError
    from hf_cosdisc.fits.pipeline import Comparison as Comparison
    from hf_cosdisc.formula.discount import discounted_cos_sim as discounted_cos_sim
    from hf_cosdisc.frequency.table import FrequencyTable as FrequencyTable
    from hf_cosdisc.integrations.attach import attach as attach
    from hf_cosdisc.integrations.attach import (
        load_sentence_transformer as load_sentence_transformer,
    )
    from hf_cosdisc.metric.explanation import Explanation as Explanation
    from hf_cosdisc.metric.explanation import explain as explain
    from hf_cosdisc.metric.systems import SystemComparison as SystemComparison
    from hf_cosdisc.metric.systems import compare_systems as compare_systems
    from hf_cosdisc.metric.trainer import make_compute_metrics as make_compute_metrics
    from hf_cosdisc.metric.trainer import make_reward as make_reward
    from hf_cosdisc.model import CosDisc as CosDisc
    from hf_cosdisc.retrieval.audit import audit_retrieval as audit_retrieval
    from hf_cosdisc.retrieval.reranker import Reranker as Reranker
    from hf_cosdisc.retrieval.thresholds import carry_threshold as carry_threshold
    from hf_cosdisc.training.lora import Tuning as Tuning
    from hf_cosdisc.training.trainer import DiscountTrainer as DiscountTrainer
    from hf_cosdisc.words.association import AssociationTest as AssociationTest
    from hf_cosdisc.words.association import association_test as association_test
    from hf_cosdisc.words.change import ChangeRanking as ChangeRanking
    from hf_cosdisc.words.change import rank_change as rank_change
    from hf_cosdisc.words.index import WordIndex as WordIndex
    from hf_cosdisc.words.search import SearchForms as SearchForms
    from hf_cosdisc.words.senses import Senses as Senses
    from hf_cosdisc.words.senses import cluster_uses as cluster_uses
    from hf_cosdisc.words.senses import find_senses as find_senses

__version__ = "0.3.0"

METRIC_PATH = str(Path(__file__).parent / "integrations" / "cosdisc")

# The public names. Each is imported when first used, so importing the package loads no torch.
_MODULES = {
    "AssociationTest": "words.association",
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
    "association_test": "words.association",
    "attach": "integrations.attach",
    "audit": "auditing.audit",
    "audit_retrieval": "retrieval.audit",
    "carry_threshold": "retrieval.thresholds",
    "cluster_uses": "words.senses",
    "compare_systems": "metric.systems",
    "discounted_cos_sim": "formula.discount",
    "explain": "metric.explanation",
    "find_senses": "words.senses",
    "load_pairs": "data.pairs",
    "load_sentence_transformer": "integrations.attach",
    "make_compute_metrics": "metric.trainer",
    "make_reward": "metric.trainer",
    "rank_change": "words.change",
}

if not TYPE_CHECKING:  # A type checker would take `__getattr__` to mean that every name exists.
    __all__ = ["METRIC_PATH", *_MODULES]

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
