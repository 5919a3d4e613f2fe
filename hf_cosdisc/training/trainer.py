"""`DiscountTrainer`: from a model and labelled pairs, or plain texts, to a fit."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hf_cosdisc.auditing.measures import results_on
from hf_cosdisc.data.pairs import LabelledPairs, Pairs, labelled_pairs
from hf_cosdisc.data.senses import TaggedUses, tagged_uses
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.cache import Cache, cache_folder
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions, Token
from hf_cosdisc.errors import InputError, LeftOut, check_choice, check_positive
from hf_cosdisc.fits import unlabelled
from hf_cosdisc.fits.fit import Fit, Method, TrainingSet
from hf_cosdisc.fits.format import FITS, check_replaceable
from hf_cosdisc.fits.languages import check_languages, default_model
from hf_cosdisc.fits.resolve import Overrides, backbone_of
from hf_cosdisc.frequency.corpus import Corpus, CorpusFiles
from hf_cosdisc.frequency.lexicon import Lexicon, StopChoice, Tables, choose_stop_words
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.inputs.levels import LEVELS, LevelName
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.processes import gather, join
from hf_cosdisc.model import CosDisc, ModelLike
from hf_cosdisc.training.calibrated import Task, fit_calibrated_sentences, fit_calibrated_words
from hf_cosdisc.training.examples import MIN_PAIRS, Examples
from hf_cosdisc.training.lora import Tuning
from hf_cosdisc.training.paper import OBJECTIVES, fit_paper_sentences, fit_paper_words
from hf_cosdisc.training.search import BayesianSearch
from hf_cosdisc.training.thresholds import PAIRS_FOR_STEPS
from hf_cosdisc.training.tokens import fit_calibrated_tokens
from hf_cosdisc.training.tuning import fit_tuned_words
from hf_cosdisc.training.tuning_data import TrainingData, course

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)


def calibrated_on(
    model: CosDisc, train: Sequence[Pairs], others: Sequence[Pairs], language: Languages, seed: int
) -> CosDisc:
    """`CosDisc.calibrate` on several sets, with results for the `others` in the fit's record."""
    targets, default = model.preprocessor.has_targets, model.fit.lexicon.language
    training, held_out = (
        [labelled_pairs(pairs, targets, language, default) for pairs in own]
        for own in (train, others)
    )
    return recalibrated(model, training, held_out, seed, None)


def recalibrated(
    model: CosDisc,
    train: list[LabelledPairs],
    others: list[LabelledPairs],
    seed: int,
    fewest: int | None,
) -> CosDisc:
    model = CosDisc(model.backbone, model.pipeline.calibrate(LabelledPairs.joined(train), fewest))
    results = [result for pairs in others for result in results_on(model, pairs, seed)]
    fit = model.fit.with_record(results=tuple(results))
    for pairs in others:
        fit = fit.with_left_out(pairs.name, pairs.left_out)
    return CosDisc(model.backbone, fit)


RECIPES: dict[tuple[str, str], Callable[[Task], Fit]] = {
    ("word", "calibrated"): fit_calibrated_words,
    ("word", "paper"): fit_paper_words,
    ("sentence", "calibrated"): fit_calibrated_sentences,
    ("sentence", "paper"): fit_paper_sentences,
    ("tokens", "calibrated"): fit_calibrated_tokens,
}


class DiscountTrainer:
    """Fits one model at one level. The data is checked here, before any model is loaded.

    Args:
        model: A Hub id, a folder, a SentenceTransformer, a CosDisc or a `transformers` model.
            By default, one that suits the level and the language.
        train_dataset: Labelled pairs, or a list of such sets, weighted by `set_weights`. Method
            "tuned" also takes sense-tagged text: SemCor, or rows with a sentence, word and sense.
        eval_dataset: Pairs that are only reported on; of a folder or Hub id, the validation split.
        corpus: Plain texts, in place of pairs, for a fit with no labels.
        level, method: The kind of fit. The method is "calibrated" or "unlabelled" by default.
        stop_words: "nltk", "sklearn", "none", a file, a list, or one of these for each language.
        objective, runs: What method "paper" maximises, and how many searches it averages.
        token_type: The token type of every piece. The paper's notebooks use 1.
        steps: The length of each Bayesian search.
        tuning: The settings of method "tuned".
        seed: The same seed gives the same fit.
        cache: A folder for hidden states and checkpoints, True for the default one, or False.
        The others: As for `CosDisc.from_pretrained`.

    Example:
        >>> fitted = DiscountTrainer("all-MiniLM-L6-v2", "train.csv").train()
    """

    def __init__(
        self,
        model: "ModelLike | None" = None,
        train_dataset: "Pairs | Sequence[Pairs] | None" = None,
        eval_dataset: "Pairs | Sequence[Pairs] | None" = None,
        *,
        corpus: "Corpus | None" = None,
        level: LevelName = "word",
        method: Method | None = None,
        frequencies: Tables = None,
        language: Languages = None,
        stop_words: StopChoice = None,
        set_weights: Sequence[float] | None = None,
        objective: Literal["accuracy", "f1", "recall-weighted"] = "accuracy",
        token_type: int = 0,
        runs: int = 5,
        steps: int = 15,
        tuning: Tuning | None = None,
        seed: int = 0,
        cache: Cache = True,
        prompt: str | None = None,
        prompt_name: str | None = None,
        allow_mismatch: bool = False,
        revision: str | None = None,
        token: Token = None,
        device: Device = None,
        dtype: Dtype = None,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        trust_remote_code: bool = False,
    ) -> None:
        method = method or ("calibrated" if corpus is None else "unlabelled")
        _check_options(level, method, objective, train_dataset is not None, corpus is not None)
        check_positive("runs", runs)
        check_positive("steps", steps)
        if min(seed, token_type) < 0:
            raise InputError("The seed and the token type must not be negative.")
        lexicon = Lexicon().with_frequencies(frequencies, language)
        targets = LEVELS[level].has_targets
        if tuning and method != "tuned":
            raise InputError('The settings for tuning go with method="tuned".')
        code, self._tuning = lexicon.language, tuning or Tuning()
        self._sets: list[TrainingData] = [
            tagged_uses(own, code) or labelled_pairs(own, targets, language, code)
            for own in _several(train_dataset)
        ]
        self._train = [own for own in self._sets if isinstance(own, LabelledPairs)]
        self._eval = [
            labelled_pairs(own, targets, language, code, "validation")
            for own in _several(eval_dataset)
        ]
        weights = _weights(set_weights, len(self._sets))
        self._examples, self._course = None, None
        if method == "tuned":
            passes = [self._tuning.epochs * weight for weight in weights]
            self._course = course(self._sets, passes, self._tuning.batch_size, seed)
        elif len(self._train) < len(self._sets):
            raise InputError('Sense-tagged text needs method="tuned".')
        elif self._train:
            self._examples = Examples.of(self._train, weights, seed)
        corpus = CorpusFiles.of(corpus) or corpus
        self._texts = [] if corpus is None else unlabelled.sample(corpus, lexicon.language, seed)
        self._left_out_of_corpus = corpus.left_out if isinstance(corpus, CorpusFiles) else LeftOut()
        languages = [use.language for own in self._sets for use in own.uses]
        lexicon.check_used(set(languages))
        self._lexicon = _completed(
            lexicon, languages, stop_words, (level, method) == ("word", "paper")
        )
        self._languages = tuple(dict.fromkeys(languages)) or (lexicon.language,)
        self._model = default_model(level, self._languages, method) if model is None else model
        self._cache, self._has_own_stop_words = cache, stop_words is not None
        self._usage = Overrides(frequencies, language, prompt, prompt_name, allow_mismatch)
        self._options = LoadOptions(revision, token, device, dtype, tokenizer, trust_remote_code)
        self._level, self._objective, self._token_type = level, objective, token_type
        self._method = method
        self._search = BayesianSearch(seed, runs, steps)

    def check_output(self, folder: str | Path) -> None:
        """Raise InputError now, and not after training, if saving would replace another's fit."""
        own = Path(folder, FITS, f"{self._level}-{self._method}")
        if own.exists():
            check_replaceable(own, Fit.plain(self._backbone, "word").base_model)

    @cached_property
    def _backbone(self) -> Backbone:
        options = replace(self._options, device=join(self._options.device))
        # A launcher chooses the device only for a model that is still to be loaded.
        is_loaded = isinstance(self._model, CosDisc)
        return backbone_of(self._model, self._options if is_loaded else options)

    def _kept_fit(self) -> CosDisc | None:
        """A loaded fit, calibrated anew, where the pairs are too few to refit more than that."""
        model = self._model
        if not isinstance(model, CosDisc) or model.method == "plain" or model.level != self._level:
            return None
        changes_vectors = (
            self._method != "calibrated" or self._token_type or self._has_own_stop_words
        )
        if changes_vectors or sum(map(len, self._train)) >= PAIRS_FOR_STEPS:
            logger.warning(
                "This is a new fit, from nothing. To keep the loaded one, use calibrate."
            )
            return None
        logger.warning("The pairs are few, so the fit is kept, and only its threshold is fitted.")
        usage = replace(self._usage, keeps_default_language=True)
        model = CosDisc(backbone_of(model, self._options), usage.applied(model.backbone, model.fit))
        return recalibrated(model, self._train, self._eval, self._search.seed, MIN_PAIRS)

    def train(self) -> CosDisc:
        """Fit, and return the model. Its `fit.record` says what each step contributed.

        Under `accelerate launch` or `torchrun`, every process calls this and gets the same fit.
        """
        if (kept := self._kept_fit()) is not None:
            return kept
        backbone, seed = self._backbone.distributed(self._cache), self._search.seed
        usage = self._usage
        start = Fit.plain(backbone, self._level).with_prompt(
            backbone, usage.prompt, usage.prompt_name
        )
        start = replace(start, lexicon=self._lexicon, allow_mismatch=usage.allow_mismatch)
        passages = [Use(text, (), self._lexicon.language) for text in self._texts]
        sides = (side for own in self._train + self._eval for side in (own.first, own.second))
        tagged = (own.uses for own in self._sets if isinstance(own, TaggedUses))
        check_languages(backbone, start, passages, *sides, *tagged)
        start = replace(start, languages=self._languages)
        start = start.for_fitting(backbone).with_parameters(token_type=self._token_type)
        start.check_shape(backbone)
        start = start.named_after(backbone)
        level = start.level_on(backbone)
        for pairs in self._train + self._eval:  # Before the model runs, and with their rows' names.
            level.batch_of_pairs(pairs.first, pairs.second, pairs.places.__getitem__)
        data = tuple(TrainingSet(name=s.name, rows=len(s), licence=s.licence) for s in self._sets)
        if self._course is not None:
            cache = cache_folder(self._cache)
            fit = fit_tuned_words(backbone, start, self._course, self._tuning, seed, cache)
        elif self._examples is None:
            fit = unlabelled.fit_unlabelled(backbone, start, self._texts, seed)
            data = (TrainingSet(name="a sample of unlabelled texts", rows=len(self._texts)),)
        else:
            frequencies = level.batch(self._examples.uses).frequencies
            frequencies.check_coverage()
            task = Task(backbone, start, self._examples, frequencies, self._search, self._objective)
            fit = RECIPES[self._level, self._method](task)
            if not self._examples.grouped:
                note = "There were too few different words to group the folds by word."
                fit = fit.with_record(notes=(*fit.record.notes, note))
        # Machines may round differently, so all take the first process's result.
        parameters, transform, adapter = gather([(fit.parameters, fit.transform, fit.adapter)])[0]
        fit = replace(
            fit, method=self._method, parameters=parameters, transform=transform, adapter=adapter
        )
        fit = fit.with_left_out("the corpus", self._left_out_of_corpus)
        for pairs in self._train + self._eval:
            fit = fit.with_left_out(pairs.name, pairs.left_out)
        results = [
            r for pairs in self._eval for r in results_on(CosDisc(backbone, fit), pairs, seed)
        ]
        return CosDisc(
            self._backbone, fit.with_record(data=data, seed=seed, results=tuple(results))
        )


def _check_options(
    level: LevelName, method: str, objective: str, pairs: bool, corpus: bool
) -> None:
    check_choice("level", level, LEVELS)
    methods = [m for own_level, m in RECIPES if own_level == level]
    methods += ["tuned"] if LEVELS[level].has_targets else []
    check_choice(f"{level}-level method", method, [*methods, "unlabelled"])
    check_choice("objective", objective, OBJECTIVES)
    if objective != "accuracy" and (level, method) != ("word", "paper"):
        raise InputError('The objective can be chosen for level "word" and method "paper" only.')
    if pairs == corpus:
        raise InputError("Give either labelled pairs to train on, or a corpus of plain texts.")
    if corpus != (method == "unlabelled"):
        needed = "a corpus of plain texts" if pairs else "labelled pairs"
        raise InputError(f"Method {method!r} needs {needed}.")


def _several(sets: Any) -> list[Any]:
    """A list of data sets, from none, one or several. A list of rows is one."""
    if isinstance(sets, list | tuple) and sets and not isinstance(sets[0], Mapping):
        return list(sets)
    return [] if sets is None else [sets]


def _weights(given: Sequence[float] | None, sets: int) -> Sequence[float]:
    weights = [1.0] * sets if given is None else given
    if len(weights) != sets or not all(0 < weight < math.inf for weight in weights):
        raise InputError(f"Give one positive weight for each of the {sets} training sets.")
    return weights


def _completed(
    lexicon: Lexicon, used: list[str], stop_words: StopChoice, required: bool
) -> Lexicon:
    """The lexicon with a table and a stop list for each language of the data."""
    languages = list(dict.fromkeys(used)) or [lexicon.language]
    default = lexicon.language if lexicon.language in languages else languages[0]
    tables = {**lexicon.tables, **{code: lexicon.table(code) for code in languages}}
    return Lexicon(default, tables, choose_stop_words(stop_words, languages, required))
