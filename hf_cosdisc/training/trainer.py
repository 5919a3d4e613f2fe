"""`DiscountTrainer`: from a model and labelled pairs, or plain texts, to a fit."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_cosdisc.artifact.config import LEVELS, TrainingSet
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.folder import FITS, check_replaceable
from hf_cosdisc.auditing.performance import results_on
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.errors import InputError, check_choice, check_positive
from hf_cosdisc.frequency.lexicon import Lexicon
from hf_cosdisc.frequency.stop_words import choose_stop_words
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.model import CosDisc
from hf_cosdisc.pipeline import PIPELINES
from hf_cosdisc.processes import gather, join
from hf_cosdisc.training import unlabelled
from hf_cosdisc.training.bayesian import Search
from hf_cosdisc.training.examples import Examples
from hf_cosdisc.training.paper import OBJECTIVES, fit_paper_sentences, fit_paper_words
from hf_cosdisc.training.sentence_calibrated import fit_calibrated_sentences
from hf_cosdisc.training.task import Task
from hf_cosdisc.training.tokens_calibrated import fit_calibrated_tokens
from hf_cosdisc.training.word_calibrated import fit_calibrated_words

RECIPES: dict[tuple[str, str], Callable[[Task], Fit]] = {
    ("word", "calibrated"): fit_calibrated_words,
    ("word", "paper"): fit_paper_words,
    ("sentence", "calibrated"): fit_calibrated_sentences,
    ("sentence", "paper"): fit_paper_sentences,
    ("tokens", "calibrated"): fit_calibrated_tokens,
}


class DiscountTrainer:
    """Fits one model at one level. The data is checked here, before any model is loaded.

    `model` is a Hub id, a folder, a SentenceTransformer, a CosDisc, or a `transformers` model
    with `tokenizer=`. Give `train_dataset` (a Dataset, a file or Hub id, or a list of them,
    weighted by `set_weights`), or else `corpus` for a fit with no labels. `eval_dataset` is only
    reported on; of a folder or Hub id, it is the validation split.
    `cache` is a folder for hidden states, True for the default one, or False.
    `objective` and `runs` are for method "paper"; `steps` is the length of each Bayesian search.
    `loading` may hold `device`, `dtype`, `revision`, `token` and `trust_remote_code`.
    """

    def __init__(
        self,
        model: Any,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        *,
        corpus: Any = None,
        level: str = "word",
        method: str | None = None,
        frequencies: Any = None,
        language: Languages = None,
        stop_words: Any = None,
        set_weights: Sequence[float] | None = None,
        objective: str = "accuracy",
        token_type: int = 0,
        runs: int = 5,
        steps: int = 15,
        seed: int = 0,
        cache: bool | str | Path = True,
        **loading: Any,
    ) -> None:
        method = method or ("calibrated" if corpus is None else "unlabelled")
        _check_options(level, method, objective, train_dataset is not None, corpus is not None)
        check_positive("runs", runs)
        check_positive("steps", steps)
        if min(seed, token_type) < 0:
            raise InputError("The seed and the token type must not be negative.")
        lexicon = Lexicon().with_frequencies(frequencies, language)
        targets = PIPELINES[level].has_targets
        self._train, self._eval = (
            [labelled_pairs(s, targets, language, lexicon.language, split) for s in _several(sets)]
            for sets, split in ((train_dataset, None), (eval_dataset, "validation"))
        )
        self._texts = [] if corpus is None else unlabelled.sample(corpus, lexicon.language, seed)
        self._examples = _examples(self._train, set_weights, seed) if self._train else None
        languages = [use.language for pairs in self._train for use in pairs.uses]
        lexicon.check_used(set(languages))
        self._lexicon = _completed(
            lexicon, languages, stop_words, (level, method) == ("word", "paper")
        )
        self._model, self._loading, self._cache = model, loading, cache
        self._level, self._objective, self._token_type = level, objective, token_type
        self._method: Any = method
        self._search = Search(seed, runs, steps)

    def check_output(self, folder: str | Path) -> None:
        """Raise InputError now, and not after training, if saving would replace another's fit."""
        own = Path(folder, FITS, f"{self._level}-{self._method}")
        if own.exists():
            check_replaceable(own, self._plain().fit.base_model)

    def _plain(self) -> CosDisc:
        loading: dict[str, Any] = self._loading | {"device": join(self._loading.get("device"))}
        return CosDisc.plain(self._model, level=self._level, **loading)

    def train(self) -> CosDisc:
        """Fit, and return the model. Its `fit.record` says what each step contributed.

        Under `accelerate launch` or `torchrun`, every process calls this and gets the same fit.
        """
        plain = self._plain()
        start = replace(plain.fit, lexicon=self._lexicon).with_parameters(
            token_type=self._token_type
        )
        if not plain.backbone.is_stored:  # Tuned in memory, so no longer the model of that name.
            start = start.named("")
        shared, seed = plain.with_fit(start).shared(self._cache), self._search.seed
        data: tuple[TrainingSet, ...]
        if self._examples is None:
            fit = unlabelled.fit_unlabelled(shared, self._texts, seed)
            data = (TrainingSet(name="a sample of unlabelled texts", rows=len(self._texts)),)
        else:
            shared.pipeline.check_coverage(self._examples.uses)
            task = Task(shared, self._examples, self._search, self._objective)
            fit = RECIPES[self._level, self._method](task)
            data = tuple(
                TrainingSet(name=s.name, rows=len(s), licence=s.licence) for s in self._train
            )
            if not self._examples.grouped:
                note = "There were too few different words to group the folds by word."
                fit = fit.with_record(notes=(*fit.record.notes, note))
        # Machines may round differently, so all take the first process's result.
        parameters, transform = gather([(fit.parameters, fit.transform)])[0]
        fit = replace(fit, method=self._method, parameters=parameters, transform=transform)
        results = [r for pairs in self._eval for r in results_on(shared.with_fit(fit), pairs, seed)]
        return plain.with_fit(fit.with_record(data=data, seed=seed, results=tuple(results)))


def _check_options(level: str, method: str, objective: str, pairs: bool, corpus: bool) -> None:
    check_choice("level", level, LEVELS)
    methods = [m for own_level, m in RECIPES if own_level == level]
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


def _examples(sets: list[LabelledPairs], weights: Sequence[float] | None, seed: int) -> Examples:
    weights = [1.0] * len(sets) if weights is None else weights
    if len(weights) != len(sets) or not all(0 < weight < math.inf for weight in weights):
        raise InputError(f"Give one positive weight for each of the {len(sets)} training sets.")
    return Examples.of(sets, weights, seed)


def _completed(lexicon: Lexicon, used: list[str], stop_words: Any, required: bool) -> Lexicon:
    """The lexicon with a table and a stop list for each language of the data."""
    languages = list(dict.fromkeys(used)) or [lexicon.language]
    default = lexicon.language if lexicon.language in languages else languages[0]
    tables = {**lexicon.tables, **{code: lexicon.table(code) for code in languages}}
    return Lexicon(default, tables, choose_stop_words(stop_words, languages, required))
