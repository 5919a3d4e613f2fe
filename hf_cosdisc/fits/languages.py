"""The language policy: which model, table and threshold suit a text."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.weights import Fingerprint
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.format import read_config
from hf_cosdisc.fits.resolve import shipped_for
from hf_cosdisc.formula.calibration import PairCalibrations
from hf_cosdisc.frequency.lexicon import Frequencies, Tables
from hf_cosdisc.frequency.words import Languages, other_language
from hf_cosdisc.inputs.lemmas import is_form
from hf_cosdisc.inputs.targets import Use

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
    if not others or fit.allow_mismatch:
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
    for uses in () if fit.allow_mismatch else sides:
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


_UNSEEN_CONTEXT = (
    "The texts are the same up to the target, and this fit of a decoder ignores what follows it. "
    "Fit the model again with cosdisc fit, or use the shipped fit: new fits read the whole text."
)


def calibrations_for(
    backbone: Backbone, fit: Fit, first: Sequence[Use], second: Sequence[Use]
) -> PairCalibrations | None:
    """Each pair's threshold and probability, or why it has none. None for a fit without any."""
    if not fit.parameters.is_calibrated:
        return None
    pairs = list(zip(first, second, strict=True))
    by_languages = {
        own: fit.calibration_for(*own) for own in {(a.language, b.language) for a, b in pairs}
    }
    verdicts = [by_languages[a.language, b.language] for a, b in pairs]
    ignores_rest = fit.level == "word" and not fit.parameters.echo and backbone.network.is_causal
    withheld = {}
    for row, (a, b) in enumerate(pairs):
        if not fit.allow_mismatch and (doubt := _doubt_about_pair(a, b)):
            withheld[row] = doubt
        elif verdicts[row] is None:
            withheld[row] = how_to_calibrate(a.language, b.language)
        elif ignores_rest and _differ_after_target_only(a, b):
            withheld[row] = _UNSEEN_CONTEXT
    return PairCalibrations.of(verdicts, withheld)


@cache
def how_to_calibrate(first: str, second: str) -> str:
    language = ",".join(dict.fromkeys((first, second)))
    return (
        f"The fit has no threshold for {language!r}, and one from another language does not carry "
        f"over. Use the score, or calibrate on 30 or more labelled pairs: model.calibrate(pairs, "
        f"language={language!r}), or cosdisc fit --from FIT --train PAIRS --language {language}."
    )


def _doubt_about_pair(a: Use, b: Use) -> str:
    """Why the pair is not in its languages, or "". Other rows have no say."""
    first, second = doubt_about(a), doubt_about(b)
    if bool(first) == bool(second):
        return first
    # One odd text may be a quotation. With another word as its target, it is a translation.
    one, other = a.target.casefold(), b.target.casefold()
    is_same_word = (
        one == other or is_form(one, other, a.language) or is_form(other, one, b.language)
    )
    return "" if is_same_word else first or second


def _differ_after_target_only(a: Use, b: Use) -> bool:
    return a.text != b.text and a.spans == b.spans and b.text.startswith(a.text[: a.spans[-1][1]])


@dataclass(frozen=True)
class Overrides:
    """Each is as `CosDisc.from_pretrained` describes it.

    With `keeps_default_language`, `language` is only that of the pairs to calibrate on.
    """

    frequencies: Tables = None
    language: Languages = None
    prompt: str | None = None
    prompt_name: str | None = None
    allow_mismatch: bool = False
    keeps_default_language: bool = False

    def applied(self, backbone: Backbone, fit: Fit) -> Fit:
        default = fit.lexicon
        fit = fit.with_frequencies(self.frequencies, self.language)
        fit = fit.with_prompt(backbone, self.prompt, self.prompt_name)
        fit = replace(fit, allow_mismatch=fit.allow_mismatch or self.allow_mismatch)
        check_model_knows(backbone, fit, fit.lexicon.side_languages)
        if self.keeps_default_language and self.language:
            lexicon = replace(fit.lexicon, language=default.language, sides=default.sides)
            return replace(fit, lexicon=lexicon)
        return fit
