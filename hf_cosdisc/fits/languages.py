"""The language policy: which model suits a language, and which threshold suits a pair.

A language that the model lacks is an error. Texts that are plainly in another language than the
one given are an error when fitting or measuring. When scoring they are a warning, and they get a
score but no prediction. A fit's `allow_mismatch` turns these checks off.
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import numpy as np

from hf_cosdisc.encoder.backbone import Backbone, LoadedModel
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.catalog import is_shipped_for_english
from hf_cosdisc.fits.fit import METHODS, Fit, Method
from hf_cosdisc.formula.calibration import PairCalibrations, relative_length
from hf_cosdisc.frequency.words import other_language
from hf_cosdisc.inputs.lemmas import is_form
from hf_cosdisc.inputs.targets import Use

logger = logging.getLogger(__name__)

ENGLISH = "google-bert/bert-base-uncased"
ENGLISH_TOKENS = "facebook/bart-large-mnli"
ENGLISH_TUNED = "FacebookAI/roberta-base"
MULTILINGUAL = "FacebookAI/xlm-roberta-base"
MULTILINGUAL_SENTENCES = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# This many texts of a side are checked, and this share of them may be in other languages.
_SAMPLE_SIZE, _MAX_FOREIGN_SHARE = 40, 0.2
_HOW_TO_ALLOW = "load the model with allow_mismatch=True or --allow-mismatch."
_UNSEEN_CONTEXT = (
    "The texts are the same up to the target, and this fit of a decoder ignores what follows it. "
    "Fit the model again with cosdisc fit, or use the shipped fit: new fits read the whole text."
)


def default_model(
    level: str | None, languages: Iterable[str | None], method: Method | None = None
) -> str:
    """The Hub id of the model to use when the user names none."""
    if not _are_english(languages):
        return MULTILINGUAL_SENTENCES if level == "sentence" else MULTILINGUAL
    if method and METHODS.get(method) == "tuned":
        return ENGLISH_TUNED
    return ENGLISH_TOKENS if level == "tokens" else ENGLISH


def default_method(
    shipped: Collection[str], level: str | None, languages: Iterable[str | None]
) -> Method | None:
    """Outside English, "tuned" if the model's `shipped` fits include one. It is much the best."""
    has_tuned = f"{level or 'word'}-tuned" in shipped
    return "tuned" if has_tuned and not _are_english(languages) else None


def _are_english(languages: Iterable[str | None]) -> bool:
    return set(languages) <= {"en", None}


def check_languages(
    backbone: LoadedModel, fit: Fit, *sides: Sequence[Use], strict: bool = True
) -> bool:
    """Apply the policy to a call's texts, and return whether they are in the languages given.

    If they are not, it raises InputError if `strict`, and otherwise logs a warning.
    """
    if fit.allow_mismatch:
        return True
    check_model_knows(backbone, fit, {use.language for uses in sides for use in uses})
    for uses in sides:
        sample = uses[:: len(uses) // _SAMPLE_SIZE + 1]
        doubts = [doubt for use in sample if (doubt := _doubt_about(use))]
        if len(doubts) > _MAX_FOREIGN_SHARE * len(sample):
            if strict:
                raise InputError(doubts[0])
            logger.warning("%s", doubts[0])
            return False
    return True


def check_model_knows(backbone: LoadedModel, fit: Fit, languages: Collection[str]) -> None:
    """Raise InputError if the model is for English only, and the fit is not for the language."""
    others = set(languages) - {"en", *fit.known_languages}
    if not others or fit.allow_mismatch:
        return
    if is_shipped_for_english(backbone.fingerprint) or backbone.card_languages == ["en"]:
        raise InputError(
            f"{backbone.source.name} is for English only, and the language is {min(others)!r}. "
            f"Use a multilingual model, such as {default_model(fit.level, others)}. "
            f"To go on anyway, {_HOW_TO_ALLOW}"
        )


def calibrations_for(
    backbone: Backbone, fit: Fit, first: Sequence[Use], second: Sequence[Use]
) -> PairCalibrations | None:
    """Each pair's threshold and probability, or why it has none. None for a fit without any."""
    if not fit.parameters.is_calibrated:
        return None
    calibration_for = cache(fit.calibration_for)
    reads_once = fit.level == "word" and not fit.parameters.echo
    calibrations, shifts, withheld = [], np.zeros(len(first)), {}
    for row, (a, b) in enumerate(zip(first, second, strict=True)):
        calibrations.append(calibration := calibration_for(a.language, b.language))
        if calibration and (calibration.length_slope or calibration.form_gap):
            shifts[row] = calibration.shift(*length_and_form(a, b))
        if not fit.allow_mismatch and (doubt := _doubt_about_pair(a, b)):
            withheld[row] = doubt
        elif calibration is None:
            withheld[row] = how_to_calibrate(a.language, b.language)
        elif reads_once and _differ_after_target_only(a, b) and backbone.network.is_causal:
            withheld[row] = _UNSEEN_CONTEXT
    return PairCalibrations.of(calibrations, shifts, withheld)


def length_and_form(a: Use, b: Use) -> tuple[float, bool]:
    """What moves a pair's threshold: the arguments of `Calibration.shift`."""
    length = min(relative_length(a.text), relative_length(b.text))
    return length, a.target.casefold() == b.target.casefold()


@cache
def how_to_calibrate(first: str, second: str) -> str:
    """The advice for a pair in two languages that the fit has no threshold for."""
    language = first if first == second else f"{first},{second}"
    return (
        f"The fit has no threshold for {language!r}, and one from another language does not carry "
        f"over. Use the score, or calibrate on 30 or more labelled pairs: model.calibrate(pairs, "
        f"language={language!r}), or cosdisc fit --from FIT --train PAIRS --language {language}."
    )


def _doubt_about(use: Use) -> str:
    """A message if the text is plainly in another language than it should be, or else ""."""
    if not (detected := other_language(use.text, use.language)):
        return ""
    return (
        f"The language is {use.language!r}, but some texts look like {detected!r}, so their "
        f"frequencies are wrong. Give the right one as language= or --language. "
        f"If {use.language!r} is right, {_HOW_TO_ALLOW}"
    )


def _doubt_about_pair(a: Use, b: Use) -> str:
    """The same for a pair, judged apart from the other rows."""
    doubt_a, doubt_b = _doubt_about(a), _doubt_about(b)
    if bool(doubt_a) == bool(doubt_b):
        return doubt_a
    # One foreign text may be a quotation. If its target is another word, it is a translation.
    word_a, word_b = a.target.casefold(), b.target.casefold()
    if word_a == word_b or is_form(word_a, word_b, a.language):
        return ""
    return "" if is_form(word_b, word_a, b.language) else doubt_a or doubt_b


def _differ_after_target_only(a: Use, b: Use) -> bool:
    return a.text != b.text and a.spans == b.spans and b.text.startswith(a.text[: a.spans[-1][1]])
