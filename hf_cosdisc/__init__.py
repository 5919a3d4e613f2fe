"""Frequency-discounted cosine similarity for Hugging Face models."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hf_cosdisc.auditing.audit import audit
    from hf_cosdisc.auditing.report import Report
    from hf_cosdisc.data.loading import load_pairs
    from hf_cosdisc.errors import InputError
    from hf_cosdisc.formula.similarity import discounted_cos_sim
    from hf_cosdisc.frequency.table import FrequencyTable
    from hf_cosdisc.integrations.attaching import attach, load_sentence_transformer
    from hf_cosdisc.integrations.trainer_metrics import make_compute_metrics
    from hf_cosdisc.levels.comparison import Comparison
    from hf_cosdisc.model import CosDisc
    from hf_cosdisc.training.trainer import DiscountTrainer
    from hf_cosdisc.words.change import rank_change
    from hf_cosdisc.words.forms import SearchForms
    from hf_cosdisc.words.index import WordIndex

__version__ = "0.1.0"

METRIC_PATH = str(Path(__file__).parent / "integrations" / "cosdisc")

# Each name is imported when first used, so that importing the package loads no torch.
_HOMES = {
    "Comparison": "levels.comparison",
    "CosDisc": "model",
    "DiscountTrainer": "training.trainer",
    "FrequencyTable": "frequency.table",
    "InputError": "errors",
    "Report": "auditing.report",
    "SearchForms": "words.forms",
    "WordIndex": "words.index",
    "attach": "integrations.attaching",
    "audit": "auditing.audit",
    "discounted_cos_sim": "formula.similarity",
    "load_pairs": "data.loading",
    "load_sentence_transformer": "integrations.attaching",
    "make_compute_metrics": "integrations.trainer_metrics",
    "rank_change": "words.change",
}

__all__ = [
    "METRIC_PATH",
    "Comparison",
    "CosDisc",
    "DiscountTrainer",
    "FrequencyTable",
    "InputError",
    "Report",
    "SearchForms",
    "WordIndex",
    "attach",
    "audit",
    "discounted_cos_sim",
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
