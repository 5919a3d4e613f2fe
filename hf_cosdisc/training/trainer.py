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
from hf_cosdisc.fits.pipeline import Pipeline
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
from hf_cosdisc.training.lora import Tuning
from hf_cosdisc.training.paper import OBJECTIVES, fit_paper_sentences, fit_paper_words
from hf_cosdisc.training.search import FOLDS, MIN_PAIRS, BayesianSearch, Examples
from hf_cosdisc.training.thresholds import PAIRS_FOR_STEPS
from hf_cosdisc.training.tokens import fit_calibrated_tokens
from hf_cosdisc.training.tuning import fit_tuned_words
from hf_cosdisc.training.tuning_data import TrainingData, training_split

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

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
        eval_dataset: Pairs to evaluate on, which do not affect the fit. From a folder or Hub id,
            the validation split is used.
        corpus: Plain texts, in place of pairs, for a fit with no labels.
        level, method: The kind of fit. The method is "calibrated" or "unlabelled" by default.
        stop_words: "nltk", "sklearn", "none", a file, a list, or one of these for each language.
        objective, runs: What method "paper" maximises, and how many searches it averages.
        layer: The layer of a calibrated fit at level "tokens", in place of the best of eight.
        token_type: The token type of every token. The paper's notebooks use 1.
        steps: The number of steps in each Bayesian search.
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
        layer: int | None = None,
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
        if tuning and method != "tuned":
            raise InputError('The settings for tuning go with method="tuned".')
        if layer is not None and (level, method) != ("tokens", "calibrated"):
            raise InputError('The layer can be chosen for level "tokens" and method "calibrated".')
        self._layer = layer
        self._level, self._method, self._objective = level, method, objective
        self._seed, self._token_type, self._cache = seed, token_type, cache
        self._search, self._tuning = BayesianSearch(seed, runs, steps), tuning or Tuning()
        self._overrides = Overrides(frequencies, language, prompt, prompt_name, allow_mismatch)
        self._options = LoadOptions(revision, token, device, dtype, tokenizer, trust_remote_code)
        self._sets_stop_words = stop_words is not None

        lexicon = Lexicon().with_frequencies(frequencies, language)
        default, targets = lexicon.language, LEVELS[level].has_targets
        self._sets: list[TrainingData] = [
            tagged_uses(data, default) or labelled_pairs(data, targets, language, default)
            for data in _data_sets(train_dataset)
        ]
        self._train = [data for data in self._sets if isinstance(data, LabelledPairs)]
        self._eval = [
            labelled_pairs(data, targets, language, default, "validation")
            for data in _data_sets(eval_dataset)
        ]
        weights = [1.0] * len(self._sets) if set_weights is None else set_weights
        if len(weights) != len(self._sets) or not all(0 < w < math.inf for w in weights):
            raise InputError(
                f"Give one positive weight for each of the {len(self._sets)} training sets."
            )
        self._corpus_left_out = LeftOut()
        if corpus is not None:
            files = CorpusFiles.of(corpus)
            self._texts = unlabelled.sample(files or corpus, default, seed)
            self._corpus_left_out = files.left_out if files else LeftOut()
        elif method == "tuned":
            epochs = [self._tuning.epochs * weight for weight in weights]
            self._split = training_split(self._sets, epochs, self._tuning.batch_size, seed)
        elif len(self._train) < len(self._sets):
            raise InputError('Sense-tagged text needs method="tuned".')
        else:
            self._examples = Examples.of(self._train, weights, seed)

        used = list(dict.fromkeys(use.language for data in self._sets for use in data.uses))
        lexicon.check_used(set(used))
        languages = used or [default]
        needs_stop_words = (level, method) == ("word", "paper")
        self._languages = tuple(languages)
        self._lexicon = Lexicon(
            default if default in languages else languages[0],
            {**lexicon.tables, **{code: lexicon.table(code) for code in languages}},
            choose_stop_words(stop_words, languages, needs_stop_words),
        )
        self._model = default_model(level, self._languages, method) if model is None else model

    def check_output(self, folder: str | Path) -> None:
        """Before training, raise InputError if saving there would replace another model's fit."""
        path = Path(folder, FITS, f"{self._level}-{self._method}")
        if path.exists():
            check_replaceable(path, Fit.plain(self._backbone, "word").base_model)

    def train(self) -> CosDisc:
        """Fit, and return the model. Its `fit.record` says what each step contributed.

        Under `accelerate launch` or `torchrun`, every process calls this and gets the same fit.
        """
        if (recalibrated := self._recalibrated()) is not None:
            return recalibrated
        backbone = self._backbone.distributed(self._cache)
        fit = self._run_recipe(backbone, self._starting_fit(backbone))
        # Machines may round differently, so all take the first process's result.
        parameters, transform, adapter = gather([(fit.parameters, fit.transform, fit.adapter)])[0]
        fit = replace(
            fit, method=self._method, parameters=parameters, transform=transform, adapter=adapter
        )
        data = [TrainingSet(name=s.name, rows=len(s), licence=s.licence) for s in self._sets]
        if self._method == "unlabelled":
            data = [TrainingSet(name="a sample of unlabelled texts", rows=len(self._texts))]
        fit = fit.with_record(data=tuple(data), seed=self._seed)
        fit = fit.with_left_out("the corpus", self._corpus_left_out)
        for pairs in self._train:
            fit = fit.with_left_out(pairs.name, pairs.left_out)
        return CosDisc(self._backbone, _with_results(backbone, fit, self._eval, self._seed))

    @cached_property
    def _backbone(self) -> Backbone:
        options = replace(self._options, device=join(self._options.device))
        # A launcher chooses the device only for a model that is still to be loaded.
        is_loaded = isinstance(self._model, CosDisc)
        return backbone_of(self._model, self._options if is_loaded else options)

    def _recalibrated(self) -> CosDisc | None:
        """The loaded fit with a new threshold, if the pairs are too few to refit more than that."""
        model = self._model
        if not isinstance(model, CosDisc) or model.method == "plain" or model.level != self._level:
            return None
        changes_vectors = self._method != "calibrated" or self._token_type or self._sets_stop_words
        if (
            changes_vectors
            or self._layer is not None
            or sum(map(len, self._train)) >= PAIRS_FOR_STEPS
        ):
            logger.warning(
                "Training starts from scratch and ignores the loaded fit. To keep that fit and "
                "refit only its threshold, use calibrate()."
            )
            return None
        logger.warning("The pairs are few, so the fit is kept, and only its threshold is fitted.")
        overrides = replace(self._overrides, keeps_default_language=True)
        backbone = backbone_of(model, self._options)
        pipeline = Pipeline(backbone, overrides.applied(model.backbone, model.fit))
        fit = pipeline.calibrate(LabelledPairs.joined(self._train), MIN_PAIRS)
        return CosDisc(backbone, _with_results(backbone, fit, self._eval, self._seed))

    def _starting_fit(self, backbone: Backbone) -> Fit:
        """A fit with every correction off. Raises InputError for data that it cannot read."""
        overrides = self._overrides
        fit = Fit.plain(backbone, self._level, self._layer)
        fit = fit.with_prompt(backbone, overrides.prompt, overrides.prompt_name)
        fit = replace(fit, lexicon=self._lexicon, allow_mismatch=overrides.allow_mismatch)
        sides = [side for pairs in self._train + self._eval for side in (pairs.first, pairs.second)]
        sides += [data.uses for data in self._sets if isinstance(data, TaggedUses)]
        if self._method == "unlabelled":
            sides.insert(0, [Use(text, (), self._lexicon.language) for text in self._texts])
        check_languages(backbone, fit, *sides)
        fit = replace(fit, languages=self._languages)
        fit = fit.for_fitting(backbone).with_parameters(token_type=self._token_type)
        fit.check_shape(backbone)
        # A bad row is reported now, by its place in its file, and not after the model has run.
        preprocessor = fit.level_on(backbone)
        for pairs in self._train + self._eval:
            preprocessor.batch_of_pairs(pairs.first, pairs.second, pairs.places.__getitem__)
        return fit.named_after(backbone)

    def _run_recipe(self, backbone: Backbone, start: Fit) -> Fit:
        if self._method == "unlabelled":
            return unlabelled.fit_unlabelled(backbone, start, self._texts, self._seed)
        if self._method == "tuned":
            cache = cache_folder(self._cache)
            return fit_tuned_words(backbone, start, self._split, self._tuning, self._seed, cache)
        frequencies = start.level_on(backbone).batch(self._examples.uses).frequencies
        frequencies.check_coverage()
        task = Task(backbone, start, self._examples, frequencies, self._search, self._objective)
        task = task if self._layer is None else replace(task, layers=(self._layer,))
        fit = RECIPES[self._level, self._method](task)
        if len(set(self._examples.groups)) < FOLDS:
            note = "There were too few different words to group the folds by word."
            fit = fit.with_record(notes=(*fit.record.notes, note))
        return fit


def calibrated_on(
    model: CosDisc, train: Sequence[Pairs], others: Sequence[Pairs], language: Languages, seed: int
) -> CosDisc:
    """`CosDisc.calibrate` on several sets, with results for the `others` in the fit's record."""
    targets, default = model.preprocessor.has_targets, model.fit.lexicon.language
    training = [labelled_pairs(pairs, targets, language, default) for pairs in train]
    held_out = [labelled_pairs(pairs, targets, language, default) for pairs in others]
    backbone = model.backbone.distributed()
    fit = Pipeline(backbone, model.fit).calibrate(LabelledPairs.joined(training))
    return CosDisc(model.backbone, _with_results(backbone, fit, held_out, seed))


def _with_results(backbone: Backbone, fit: Fit, sets: list[LabelledPairs], seed: int) -> Fit:
    """`fit`, with its results on these sets in its record."""
    model, results = CosDisc(backbone, fit), []
    for pairs in sets:
        results += results_on(model, pairs, seed)
        fit = fit.with_left_out(pairs.name, pairs.left_out)
    return fit.with_record(results=tuple(results))


def _check_options(
    level: LevelName, method: str, objective: str, has_pairs: bool, has_corpus: bool
) -> None:
    check_choice("level", level, LEVELS)
    methods = [name for recipe_level, name in RECIPES if recipe_level == level]
    if LEVELS[level].has_targets:
        methods.append("tuned")
    check_choice(f"{level}-level method", method, [*methods, "unlabelled"])
    check_choice("objective", objective, OBJECTIVES)
    if objective != "accuracy" and (level, method) != ("word", "paper"):
        raise InputError('The objective can be chosen for level "word" and method "paper" only.')
    if has_pairs == has_corpus:
        raise InputError("Give either labelled pairs to train on, or a corpus of plain texts.")
    if has_corpus != (method == "unlabelled"):
        needed = "a corpus of plain texts" if has_pairs else "labelled pairs"
        raise InputError(f"Method {method!r} needs {needed}.")


def _data_sets(given: Any) -> list[Any]:
    """A list of data sets, from none, one or several. A list of rows is one."""
    if isinstance(given, list | tuple) and given and not isinstance(given[0], Mapping):
        return list(given)
    return [] if given is None else [given]
