"""How the shipped fits for level "tokens" are made."""

import random
import re
from dataclasses import replace

import numpy as np
import pandas as pd
from datasets import Dataset, DatasetInfo

from evaluation import public_data as data
from evaluation.metric import sets
from evaluation.metric.peers import DTYPE
from evaluation.metric.sets import Rated
from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.fits.fit import Fit, TrainingSet
from hf_cosdisc.formula.matching import ANSWER_PENALTIES, Penalties, best_matches
from hf_cosdisc.formula.statistics import assign_folds, auc, pearson
from hf_cosdisc.inputs.facts import negations
from hf_cosdisc.inputs.token_pairs import TokenPairs
from hf_cosdisc.training.search import FOLDS, BayesianSearch, Examples, ForwardSelection
from hf_cosdisc.training.tokens import add_terms

# Each model's layer: the best on WMT16 into English, and for BERT on WMT17.
LAYERS = {
    data.BART: 10,
    data.XLMR: 9,
    data.ROBERTA_LARGE: 17,
    data.ROBERTA: 8,
    data.DISTILBERT: 5,
    data.BERT: 10,
    data.MBERT: 9,
}


def fitted(name: str) -> Fit:
    """The two default models are fitted on more of the data than the others."""
    is_default = name in (data.BART, data.XLMR)
    ratings = [
        rated.sampled(150) if name == data.MBERT else rated for rated in sets.training_ratings()
    ]
    if name not in (data.XLMR, data.MBERT):
        ratings = [rated for rated in ratings if rated.language == "en"]
    challenges = [*sets.menli(training=True), sets.semantoneg(training=True)]
    challenges = [rated if is_default else rated.sampled(60) for rated in challenges]
    languages = dict.fromkeys(rated.language for rated in ratings)
    challenges += [altered_references(ratings, language) for language in languages]
    trainer = DiscountTrainer(
        name,
        [*map(as_pairs, ratings), *(as_pairs(with_unrelated(rated)) for rated in challenges)],
        level="tokens",
        layer=LAYERS[name],
        set_weights=[1] * len(ratings) + [_weight(rated, len(languages)) for rated in challenges],
        dtype=DTYPE,
        cache=False,
    )
    return with_answers(trainer.train(), sets.answers("TQ", 250 if is_default else 100))


def _weight(challenge: Rated, languages: int) -> float:
    """Beside 1 for a set of ratings, whose correlation moves far less than a challenge's.

    Names count for more in an English fit. Elsewhere, a name has too many forms and spellings.
    """
    return 0.3 if challenge.name == "MENLI name" and languages == 1 else 0.04


def as_pairs(rated: Rated) -> Dataset:
    columns = {
        "sentence1": list(rated.rows.hypothesis),
        "sentence2": [references[0] for references in rated.rows.references],
        "label": list(rated.rows.score.astype(float)),
        "language": [rated.language] * len(rated.rows),
    }
    return Dataset.from_dict(
        columns, info=DatasetInfo(dataset_name=rated.name, license=rated.licence)
    )


def altered_references(ratings: list[Rated], language: str) -> Rated:
    """A well rated translation against its reference with a number changed or a negation cut."""
    well_rated = [
        rated.rows[rated.rows.score >= rated.rows.score.median()]
        for rated in ratings
        if rated.language == language
    ]
    rows, choose = pd.concat(well_rated).drop_duplicates("reference"), random.Random(0)

    def another_number(digits: re.Match[str]) -> str:
        return str(int(digits[0]) + choose.randint(1, 9))

    changed = [re.sub(r"\d+", another_number, text, count=1) for text in rows.reference]
    affirmed = [negations(language).sub("", text, count=1) for text in rows.reference]
    triples = [
        rows.assign(good=rows.hypothesis, bad=texts).query("bad != reference").head(40)
        for texts in (changed, affirmed)
    ]
    return sets.challenge(f"altered references in {language}", language, pd.concat(triples))


def with_unrelated(challenge: Rated) -> Rated:
    """Unrelated pairs count as wrong too. Without them the labels run against plain cosine."""
    good = challenge.rows.query("score == 1")
    shuffled = good.hypothesis.sample(frac=1, random_state=0).to_numpy()
    others = good.assign(hypothesis=shuffled, score=0.0).query("hypothesis != good")
    return replace(challenge, rows=pd.concat([challenge.rows, others]))


def with_answers(model: CosDisc, answers: Rated) -> Fit:
    """The model's fit, with penalties for task "answers". The best of a row's references counts."""
    # No rated answer denies the right one, so some are made that do.
    denials = answers.sampled(20, 1).rows
    denials = denials.assign(hypothesis=[f"It is not {r[0]}." for r in denials.references], score=0)
    rows, level = pd.concat([answers.rows, denials], ignore_index=True), model.preprocessor
    each = rows.explode("references")
    sides = level.parse_pairs(list(each.hypothesis), list(each.references), None)
    pairs = TokenPairs.of(level, list(zip(*sides, strict=True)))
    matches = best_matches(model.pipeline.embed_tokens(pairs.texts.batch), pairs.rows)
    weights = pairs.weights(model.fit.parameters.weighting)
    first_pairs = np.searchsorted(each.index, rows.index)

    def scores(penalties: Penalties) -> np.ndarray:
        return np.maximum.reduceat(
            penalties.scores(matches[0], weights, pairs.evidence)[2], first_pairs
        )

    labels, same = rows.score.to_numpy(float), np.zeros(len(rows), int)
    examples = Examples(
        uses=[],
        labels=labels,
        weights=np.full(len(rows), 1 / len(rows)),
        sets=same,
        folds=assign_folds(list(rows.segment), FOLDS, seed=0),
        groups=rows.segment.to_numpy(),
        language_keys=same,
        graded=False,
    )

    def described(scores_by_fold: list[np.ndarray]) -> dict[str, float]:
        held_out, rated = np.choose(examples.folds, scores_by_fold), slice(len(answers.rows))
        return {"auc": auc(held_out[rated], labels[rated])}

    start = Penalties(language=ANSWER_PENALTIES.language, recall_only=True)
    selection = ForwardSelection(examples, pearson, scores(start), described)
    terms = ["name", "rare", "missing", "shared", "negation", "number", "power"]
    penalties = add_terms(selection, BayesianSearch(), scores, start, terms)
    steps = [step.replace(name=f"answers: {step.name}") for step in selection.steps]
    record, used = (
        model.fit.record,
        TrainingSet(name=answers.name, rows=len(rows), licence=answers.licence),
    )
    fit = model.fit.with_parameters(answer_penalties=penalties)
    return fit.with_record(steps=(*record.steps, *steps), data=(*record.data, used))
