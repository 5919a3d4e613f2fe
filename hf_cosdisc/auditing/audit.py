"""Does a model have the problem, and does its fit remove it?"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_cosdisc.artifact.finding import Wanted, shipped_fit
from hf_cosdisc.artifact.fit import NoFit
from hf_cosdisc.auditing.performance import PLAIN, measure, score_pairs, system
from hf_cosdisc.auditing.profile import Profile
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.data.pairs import check_direction, labelled_pairs
from hf_cosdisc.data.sampling import sample_passages
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.errors import InputError
from hf_cosdisc.frequency.stop_words import choose_stop_words
from hf_cosdisc.frequency.words import Languages, side_languages
from hf_cosdisc.measures import classification
from hf_cosdisc.model import CosDisc, load_backbone

MIN_PAIRS = 10
_CORPUS_PASSAGES, _PAIR_PASSAGES = 2000, 600


def audit(
    model: Any,
    pairs: Any = None,
    *,
    corpus: Any = None,
    language: Languages = None,
    seed: int = 0,
    cache: bool | str | Path = False,
    **options: Any,
) -> Report:
    """Measure frequency bias on labelled `pairs`, on a `corpus` of plain texts, or on both.

    `model` is a CosDisc, or any model with or without a fit; `options` then go to
    `CosDisc.from_pretrained`. Without a corpus, the pairs' own sentences serve as one. Of a
    folder or Hub id, `pairs` are the validation split.
    """
    if pairs is None and corpus is None:
        raise InputError("An audit needs labelled pairs, or a corpus of plain texts.")
    model = fitted_or_plain(model, language=language, **options).shared(cache)
    language = language or model.fit.lexicon.sides
    code = side_languages(language)[0] or model.fit.lexicon.language
    if pairs is None:
        profile = _profile(model, sample_passages(corpus, _CORPUS_PASSAGES, seed), code, seed)
        if profile is None:
            raise InputError(
                f"The corpus is too small: an audit needs {Profile.MIN_WORDS} words that each "
                "occur in two texts, which takes about a hundred sentences."
            )
        return Report(model.signature, seed, None, {}, {}, profile)
    checked = labelled_pairs(pairs, model.pipeline.has_targets, language, code, "validation")
    model.fit.lexicon.check_used({use.language for use in checked.uses})
    if len(checked) < MIN_PAIRS:
        raise InputError(f"An audit needs at least {MIN_PAIRS} pairs; there are {len(checked)}.")
    size = _CORPUS_PASSAGES
    if corpus is None:
        code, size = checked.first[0].language, _PAIR_PASSAGES
        corpus = [use.text for use in checked.uses if use.language == code]
    texts = sample_passages(corpus, size, seed)
    scored = score_pairs(model, checked, seed)
    check_direction(scored.systems[PLAIN].scores, checked.shares, checked.name)
    retuned = {
        name: classification(system(own.scores, None, checked, seed).same, checked.shares)[
            "accuracy"
        ]
        for name, own in scored.systems.items()
        if not checked.graded
    }
    profile = _profile(model, texts, code, seed)
    return Report(model.signature, seed, scored, measure(scored, seed), retuned, profile)


def fitted_or_plain(model: Any, **options: Any) -> CosDisc:
    """The model with its fit if it has one, and else with every correction off."""
    if isinstance(model, CosDisc):
        if any(value is not None for name, value in options.items() if name != "language"):
            raise InputError("A loaded CosDisc takes no loading options.")
        return model
    method, level = options.pop("method", None), options.pop("level", None)
    tables = {name: options.pop(name, None) for name in ("frequencies", "language")}
    try:
        if isinstance(model, str | Path):
            return CosDisc.from_pretrained(model, level=level, method=method, **tables, **options)
        if method != "plain":
            model = load_backbone(model, **options)
            return _with_own_fit(model, Wanted(level, method), **tables)
    except NoFit:
        if method:
            raise
    return CosDisc.plain(
        options.pop("base_model", model), level=level or "word", **tables, **options
    )


def _with_own_fit(
    backbone: Backbone, wanted: Wanted, frequencies: Any, language: Languages
) -> CosDisc:
    """A model in memory, with the fit that is attached to it, or else the one shipped for it."""
    if attached := getattr(backbone.sentence_model, "discount", None):
        fit = attached.pipeline.fit
        wanted.among([fit.name], "The attached model")
    else:
        fit = shipped_fit(backbone.source.name, backbone.fingerprint, wanted)
    lexicon = fit.lexicon.with_frequencies(frequencies, language)
    return CosDisc(backbone, replace(fit, lexicon=lexicon))


def _profile(model: CosDisc, texts: list[str], language: str, seed: int) -> Profile | None:
    """The corpus's words on the model's raw last layer, whatever the fit's level."""
    lexicon = model.fit.lexicon
    stop_words = {**choose_stop_words(None, [language], required=False), **lexicon.stop_words}
    listed = model.with_fit(replace(model.fit, lexicon=replace(lexicon, stop_words=stop_words)))
    return Profile.of(listed.uncorrected("word"), texts, language, seed)
