"""Which model suits a language, and whether texts are in the one that they are said to be."""

import logging
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.folder import read_config
from hf_cosdisc.artifact.resolving import shipped_for
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.fingerprint import Fingerprint
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError
from hf_cosdisc.frequency.detection import other_language
from hf_cosdisc.frequency.lexicon import Frequencies

logger = logging.getLogger(__name__)

ENGLISH, MULTILINGUAL = "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"
ENGLISH_TOKENS, ENGLISH_TUNED = "facebook/bart-large-mnli", "FacebookAI/roberta-base"
MULTILINGUAL_SENTENCES = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# So many texts are looked at. A corpus may have this share of them in other languages.
_SAMPLE, _MOST_STRANGERS = 40, 0.2
_INSIST = "load the model with allow_mismatch=True or --allow-mismatch."


def default_model(
    level: str | None, languages: Iterable[str | None], method: str | None = None
) -> str:
    if set(languages) <= {"en", None}:
        if method in ("tuned", "semcor"):
            return ENGLISH_TUNED
        return ENGLISH_TOKENS if level == "tokens" else ENGLISH
    return MULTILINGUAL_SENTENCES if level == "sentence" else MULTILINGUAL


def check_model_knows(backbone: Backbone, fit: Fit, languages: Collection[str]) -> None:
    """Raise InputError if the model is for English only, and the fit knows no better."""
    others = set(languages) - {"en", *fit.known_languages}
    if not others or fit.insisted:
        return
    if _is_shipped_for_english(backbone.fingerprint) or backbone.card_languages == ["en"]:
        raise InputError(
            f"{backbone.source.name} is for English only, and the language is {min(others)!r}. "
            f"Use a multilingual model, such as {default_model(fit.level, others)}. "
            f"To go on anyway, {_INSIST}"
        )


def wrong_language(backbone: Backbone, fit: Fit, *sides: Sequence[Use]) -> str:
    """What is wrong, if many of a side's texts are plainly not in their language, or else "".

    Raises InputError for a language that the model lacks.
    """
    for uses in () if fit.insisted else sides:
        check_model_knows(backbone, fit, {use.language for use in uses})
        sample = uses[:: len(uses) // _SAMPLE + 1]
        doubts = list(filter(None, map(doubt_about, sample)))
        if len(doubts) > _MOST_STRANGERS * len(sample):
            return doubts[0]
    return ""


def doubt_about(use: Use) -> str:
    if not (found := other_language(use.text, use.language)):
        return ""
    return (
        f"The language is {use.language!r}, but some texts look like {found!r}, so their "
        f"frequencies are wrong. Give the right one as language= or --language. "
        f"If {use.language!r} is right, {_INSIST}"
    )


def check_languages(backbone: Backbone, fit: Fit, *sides: Sequence[Use]) -> None:
    """For fitting and measuring, whose result would keep a wrong language's error out of sight."""
    if doubt := wrong_language(backbone, fit, *sides):
        raise InputError(doubt)


def warn_of_wrong_table(
    backbone: Backbone, fit: Fit, frequencies: Frequencies, *sides: Sequence[Use]
) -> None:
    """For scoring, which goes on with any text, though it gives no verdict on such a one."""
    if doubt := wrong_language(backbone, fit, *sides):
        logger.warning("%s", doubt)
    else:
        frequencies.check_coverage()


@cache
def _is_shipped_for_english(fingerprint: Fingerprint) -> bool:
    configs = list(map(read_config, shipped_for(fingerprint).values()))
    return bool(configs) and not any(config.parameters.verdicts for config in configs)
