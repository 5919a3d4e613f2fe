"""Rebuild the shipped fits and their cards: python -m evaluation.fits.build [PART]..."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.fits import multilingual
from evaluation.fits import tuned as tuned_fits
from evaluation.fits.cards import write_card
from evaluation.metric import fitting
from evaluation.reporting import chosen
from evaluation.words import language_sets, languages, sense_examples
from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.auditing.measures import results_on
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.fits.catalog import SHIPPED, shipped_by_name
from hf_cosdisc.fits.fit import Fit, Step, TrainingSet
from hf_cosdisc.fits.format import read_fit, write_fit
from hf_cosdisc.formula.calibration import Calibration, best_threshold, sharpness
from hf_cosdisc.formula.discount import Line, PaperDiscount
from hf_cosdisc.frequency.lexicon import Lexicon, choose_stop_words

# As published by Wannasuphoprasit, Zhou and Bollegala (2023), for bert-base-uncased.
PAPER_DISCOUNT = PaperDiscount(stop=Line(0.00422, 0.643), other=Line(0.00427, 4.821))
PAPER_THRESHOLD = 0.545
MULTILINGUAL = (
    'The languages\' thresholds are set as if half of each data set were "same".',
    "Norwegian has the median of the other languages' thresholds.",
)
ENGLISH = "It was fitted on English only."


def ship(fit: Fit, *notes: str) -> None:
    """Write the fit into the package, and its card into model_cards/."""
    fit = fit.with_record(notes=(*fit.record.notes, *notes))
    if (fit.level, fit.method) != ("word", "paper"):  # No other fit's α reads stop words.
        fit = replace(fit, lexicon=replace(fit.lexicon, stop_words={}))
    name = fit.base_model.name
    write_fit(fit, SHIPPED / name.replace("/", "--"), card=None, with_tables=False)
    write_card(fit)


def paper() -> None:
    """The published parameters. Only the probability's slope and plain's threshold are fitted."""
    model, train = CosDisc.plain(data.BERT), data.wic("train")
    fit = replace(
        model.fit, method="paper", lexicon=Lexicon(stop_words=choose_stop_words(None, ["en"]))
    )
    fit = fit.with_parameters(token_type=1, discount=PAPER_DISCOUNT)
    comparison = cached(model, fit).compare(data.uses(train, 1), data.uses(train, 2))
    labels = np.array(train["label"], dtype=float)
    plain = best_threshold(comparison.cosine, labels, smoothing=0)
    slope = sharpness(comparison.score, PAPER_THRESHOLD, labels, np.ones(len(labels)))
    fit = fit.with_parameters(calibration=Calibration(PAPER_THRESHOLD, slope, plain, plain))
    results = results_on(cached(model, fit), labelled_pairs(data.wic("dev"), targets=True))
    used = TrainingSet(name="WiC train", rows=len(train), licence=train.info.license)
    ship(
        fit.with_record(data=(used,), results=tuple(results)),
        "θ, m and b are the paper's. Only the slope of the probability was fitted here.",
        "The paper's counts are not published, so wordfreq stands in for them.",
    )


def words(name: str) -> None:
    train, dev = data.word_training_sets(), [data.wic("dev"), data.mcl_dev()]
    ship(DiscountTrainer(name, train, dev, set_weights=data.WORD_SET_WEIGHTS).train().fit, ENGLISH)


def other_languages(name: str) -> None:
    """Adds to the shipped English fit, whose vectors and English predictions stay as they are."""
    model = languages.load(name, "calibrated")
    sets = languages.to_calibrate_on(model)
    ship(
        _with_languages(model, sets, model.fit.record.data[: len(data.WORD_SET_WEIGHTS)]),
        "Its layers and transform are from English. The last two steps are on the other languages.",
        *MULTILINGUAL,
    )


def _with_languages(
    model: CosDisc, sets: list[LabelledPairs], earlier_data: Sequence[TrainingSet]
) -> Fit:
    """Calibrate on the sets, replacing what an earlier run recorded of them."""
    pairs = languages.scored(model, sets)
    used = [_listed(each, ", for the thresholds") for each in sets]
    steps = (step for step in pairs.fit.record.steps if "each language" not in step.name)
    start = pairs.fit.with_record(data=(*earlier_data, *used), steps=tuple(steps), notes=())
    return languages.with_norwegian(replace(pairs, fit=start).calibrated())


def _listed(pairs: LabelledPairs, purpose: str = "") -> TrainingSet:
    return TrainingSet(name=pairs.name + purpose, rows=len(pairs), licence=pairs.licence)


def tuned(name: str) -> None:
    ship(tuned_fits.on_all_data(name).fit, ENGLISH)


def semcor() -> None:
    """Under a method of its own, since the model ships another tuned fit."""
    fit = replace(tuned_fits.on_semcor(data.ROBERTA).fit, method="semcor")
    ship(fit, ENGLISH, "It was tuned on SemCor alone. WiC and MCL-WiC served only to measure it.")


def tuned_in_many_languages() -> None:
    """XLM-R's later stages. English is calibrated on the words that every stage held out."""
    english = languages.load(tuned_fits.ENGLISH_STAGE, "tuned")
    earlier, sources = english.fit.record, language_sets.split()[0]
    steps = *earlier.steps[:2], Step(name="tune it further, in many languages", kept=True)
    model = CosDisc(english.backbone, multilingual.tuned_further().with_record(steps=steps))
    sentences = sum(len(uses) for word in sense_examples.written_split()[0] for uses in word)
    written = TrainingSet(name="model-written sentences", rows=sentences, licence="Apache-2.0")
    tuned_on = *earlier.data[:3], *(_listed(source.pairs) for source in sources), written
    fit = _with_languages(model, languages.to_calibrate_on(model), tuned_on)

    held_out = languages.scored(model, multilingual.english_split()[1])
    in_english = held_out.fitted(np.ones(len(held_out.examples), bool), with_alpha=False)
    plain_threshold = english.fit.parameters.calibration.plain_threshold
    calibration = replace(in_english.calibration_for("en", "en"), plain_threshold=plain_threshold)
    fit = _with_plain_thresholds(fit).with_parameters(calibration=calibration)

    model = cached(CosDisc.plain(data.XLMR), fit)
    dev = (labelled_pairs(pairs, targets=True) for pairs in (data.wic("dev"), data.mcl_dev()))
    ship(
        fit.with_record(results=tuple(each for pairs in dev for each in results_on(model, pairs))),
        "The first two steps are measured in English, and the last two in the other languages.",
        "The senses of the model-written sentences are model-labelled. They set no threshold.",
        "All thresholds are from words that the adapter was not trained on.",
        *MULTILINGUAL,
    )


def _with_plain_thresholds(fit: Fit) -> Fit:
    """Plain cosine's thresholds, for audits, are those that the model's frozen fit has."""
    frozen, _ = read_fit(shipped_by_name(fit.hub_model) / "cosdisc" / "word-calibrated")
    calibrations = {
        key: replace(each, plain_threshold=frozen.calibration_for(key, key).plain_threshold)
        for key, each in fit.parameters.calibrations.items()
    }
    return fit.with_parameters(calibrations=calibrations)


def sentences() -> None:
    train, dev = data.stsb("train"), data.stsb("dev")
    for name in data.SENTENCE_MODELS:
        for method in ("calibrated", "paper"):
            trainer = DiscountTrainer(name, train, dev, level="sentence", method=method)
            ship(
                trainer.train().fit, ENGLISH, "A tuned retriever gains little, a raw encoder a lot."
            )


def tokens(name: str) -> None:
    fit = fitting.fitted(name)
    ship(
        replace(fit, lexicon=Lexicon()),  # As it is read back, without its languages' tables.
        "It was fitted on ratings of translations, and on paraphrases against altered copies.",
        'Its penalties for task "answers" were fitted on English trivia.',
    )


if __name__ == "__main__":
    word_parts = {f"words-{data.short(name)}": partial(words, name) for name in data.WORD_MODELS}
    word_parts |= {
        f"languages-{data.short(n)}": partial(other_languages, n) for n in languages.MODELS
    }
    word_parts[f"tuned-{data.short(data.ROBERTA)}"] = partial(tuned, data.ROBERTA)
    word_parts[f"tuned-{data.short(data.XLMR)}"] = tuned_in_many_languages
    word_parts[f"semcor-{data.short(data.ROBERTA)}"] = semcor
    token_parts = {f"tokens-{data.short(name)}": partial(tokens, name) for name in fitting.LAYERS}
    chosen({"paper": paper, **word_parts, "sentences": sentences, **token_parts})
