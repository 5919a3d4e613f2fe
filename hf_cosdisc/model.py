"""`CosDisc`: text → Batch → encoder → Head."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor, nn

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions, Token
from hf_cosdisc.errors import InputError, check_positive
from hf_cosdisc.fits import comparison
from hf_cosdisc.fits.comparison import Comparison
from hf_cosdisc.fits.fit import Fit, Method, signature
from hf_cosdisc.fits.languages import (
    Overrides,
    calibrations_for,
    check_languages,
    check_model_knows,
    default_model,
    warn_of_wrong_table,
)
from hf_cosdisc.fits.resolve import FitSelector, backbone_of, resolve
from hf_cosdisc.fits.sharing import Shareable
from hf_cosdisc.formula.matching import MatchedTexts, greedy_match
from hf_cosdisc.formula.similarity import Listed, Scores, Vectors, dot, dot_pairwise
from hf_cosdisc.frequency.lexicon import Frequencies, Lexicon, Tables
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import Languages, RowLanguages, side_languages
from hf_cosdisc.inputs.batch import Batch, RowNames, for_alpha
from hf_cosdisc.inputs.levels import LevelName
from hf_cosdisc.inputs.targets import Use, Uses
from hf_cosdisc.io.parts import parts_of_pairs
from hf_cosdisc.io.terminal import progress

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hf_cosdisc.data.pairs import LabelledPairs, Pairs

# A Hub id, a folder, a `transformers` model, a SentenceTransformer, or a CosDisc's model.
ModelLike: TypeAlias = "str | Path | nn.Module | CosDisc"
# Every piece's vector is held until its pair is matched, so pairs go through in parts.
_CHARACTERS_AT_ONCE = 300_000


class CosDisc(Shareable):
    """Frequency-discounted similarity for one model at one level.

    Get one from `from_pretrained`, `plain` or `DiscountTrainer.train`.
    """

    def __init__(self, backbone: Backbone, fit: Fit) -> None:
        fit.check_shape(backbone)
        self.backbone, self.fit, self.encoder = backbone, fit, backbone.encoder_with(fit.adapter)
        self.preprocessor, self.head = (
            fit.level_on(backbone),
            fit.head(backbone).to(backbone.device),
        )

    @classmethod
    def from_pretrained(
        cls,
        name: "ModelLike | None" = None,
        *,
        level: LevelName | None = None,
        method: Method | None = None,
        frequencies: Tables = None,
        language: Languages = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        base_model: "ModelLike | None" = None,
        allow_mismatch: bool = False,
        revision: str | None = None,
        token: Token = None,
        device: Device = None,
        dtype: Dtype = None,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        trust_remote_code: bool = False,
    ) -> "CosDisc":
        """Load a fit, or any model. One with no fit gets an unlabelled fit, made once and cached.

        Args:
            name: A fit's folder or Hub id, or a model. By default, one that suits the level and
                the language.
            level, method: Which of several fits. By default, level "word" and method "calibrated".
                "tuned" is better where there is one, and "semcor" is tuned without non-commercial
                data. "plain" turns every correction off.
            frequencies: A table, count file, counts or Hub id to use in place of the fit's.
            language: The texts' language, or one for each side of a pair.
            prompt, prompt_name: What goes before each text, as in sentence-transformers.
            base_model: Another copy of the fit's model, to run it on.
            allow_mismatch: Go on with another model than the fit's, or a language that does not
                suit the model or the texts.
            revision, token: As elsewhere on the Hub.
            device, dtype: By default the best device and float32, or those of a model passed in.
            tokenizer: Needed with a `transformers` model that is passed in.
            trust_remote_code: For a base model that has code of its own.

        Raises:
            InputError: If there is no such fit, or the model is not the one that it is for.

        Example:
            >>> model = CosDisc.from_pretrained("google-bert/bert-base-uncased")
        """
        options = LoadOptions(revision, token, device, dtype, tokenizer, trust_remote_code)
        usage = Overrides(frequencies, language, prompt, prompt_name, allow_mismatch)
        return load(name, FitSelector(level, method), options, usage, base_model)

    @classmethod
    def plain(
        cls,
        model: ModelLike,
        *,
        level: LevelName = "word",
        layer: int | None = None,
        frequencies: Tables = None,
        language: Languages = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        allow_mismatch: bool = False,
        revision: str | None = None,
        token: Token = None,
        device: Device = None,
        dtype: Dtype = None,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        trust_remote_code: bool = False,
    ) -> "CosDisc":
        """Any model with every correction off: cosine on the raw `layer`, the last by default.

        The other arguments are those of `from_pretrained`.

        Example:
            >>> baseline = CosDisc.plain("google-bert/bert-base-uncased", level="tokens", layer=9)
        """
        options = LoadOptions(revision, token, device, dtype, tokenizer, trust_remote_code)
        backbone = backbone_of(model, options)
        usage = Overrides(frequencies, language, prompt, prompt_name, allow_mismatch)
        return cls(backbone, usage.applied(backbone, Fit.plain(backbone, level, layer)))

    @overload
    def encode(
        self,
        uses: Uses,
        *,
        batch_size: int | None = None,
        language: str | Sequence[str] | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        convert_to_tensor: Literal[False] = False,
    ) -> np.ndarray: ...
    @overload
    def encode(
        self,
        uses: Uses,
        *,
        batch_size: int | None = None,
        language: str | Sequence[str] | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        convert_to_tensor: Literal[True],
    ) -> Tensor: ...
    def encode(
        self,
        uses: Uses,
        *,
        batch_size: int | None = None,
        language: str | Sequence[str] | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        convert_to_tensor: bool = False,
    ) -> Scores:
        """Vectors whose dot products are the scores.

        Args:
            uses: Texts. At level "word", each is "a <t>marked</t> word", (text, word) or
                (text, (start, end)).
            batch_size: The most texts in a forward pass. By default, as their lengths suit.
            language: The texts' language, or one for each, if not the model's default.
            prompt, prompt_name: What goes before each text, if not the model's default.
            convert_to_tensor: Give a tensor on the model's device, and no NumPy array.

        Returns:
            (n, d) float32, in the order of `uses`.

        Example:
            >>> vectors = model.encode(["The river <t>bank</t>.", ("Two banks failed.", "bank")])
        """
        check_positive("batch_size", batch_size)
        if not self.preprocessor.is_pooled:
            raise InputError(
                'Level "tokens" has no single vector. Use compare(), or level="sentence".'
            )
        parsed = self.preprocessor.parse(uses, language)
        batch = _prompted(self, prompt, prompt_name).preprocessor.batch(parsed).checked()
        warn_of_wrong_table(self.backbone, self.fit, batch.frequencies, parsed)
        vectors = embed(self, batch, batch_size)
        return vectors if convert_to_tensor else vectors.cpu().numpy()

    def compare(
        self,
        uses_a: Uses,
        uses_b: Uses,
        *,
        batch_size: int | None = None,
        language: RowLanguages = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> Comparison:
        """Score corresponding uses.

        Args:
            uses_a, uses_b: As many uses each, in the forms that `encode` takes. At level "tokens",
                predictions and references.
            batch_size, prompt, prompt_name: As for `encode`.
            language: One language, a tuple with one for each side, or a list with one of those
                for each row.

        Returns:
            The scores, with verdicts and probabilities where the fit has a threshold.

        Example:
            >>> model.compare("The river <t>bank</t>.", "The <t>bank</t> lent it.").same
        """
        check_positive("batch_size", batch_size)
        first, second = self.preprocessor.parse_pairs(uses_a, uses_b, language)
        model = _prompted(self, prompt, prompt_name)
        found, frequencies = compare_uses(model, first, second, batch_size)
        warn_of_wrong_table(self.backbone, self.fit, frequencies, first, second)
        return found

    def calibrate(self, pairs: "Pairs", *, language: Languages = None) -> "CosDisc":
        """Fit the threshold and the probability for the pairs' language, and nothing else.

        Args:
            pairs: 30 or more labelled pairs, about as often "same" as the ones you will score.
            language: Their language, or one for each side, unless the rows or the model give it.

        Returns:
            A new CosDisc with the same vectors and default language. Other languages keep their
            thresholds.

        Example:
            >>> mine = model.calibrate("train.csv")
        """
        from hf_cosdisc.data.pairs import labelled_pairs

        lexicon = self.fit.lexicon
        checked = labelled_pairs(
            pairs, self.preprocessor.has_targets, language or lexicon.sides, lexicon.language
        )
        return calibrate(self, checked)

    @overload
    def similarity(self, a: Tensor, b: Vectors) -> Tensor: ...
    @overload
    def similarity(self, a: Listed, b: Listed) -> np.ndarray: ...
    def similarity(self, a: Vectors, b: Vectors) -> Scores:
        """The (n, m) scores of (n, d) and (m, d) vectors from `encode`: a tensor for tensors.

        Example:
            >>> model.similarity(vectors, vectors)
        """
        return dot(a, b)

    @overload
    def similarity_pairwise(self, a: Tensor, b: Vectors) -> Tensor: ...
    @overload
    def similarity_pairwise(self, a: Listed, b: Listed) -> np.ndarray: ...
    def similarity_pairwise(self, a: Vectors, b: Vectors) -> Scores:
        """The (n,) scores of corresponding (n, d) vectors from `encode`: a tensor for tensors.

        Example:
            >>> model.similarity_pairwise(vectors[:1], vectors[1:])
        """
        return dot_pairwise(a, b)

    def distance(self, vectors: Vectors) -> np.ndarray:
        """(n, n) distances from 0 to 2 among vectors from `encode`, for a clustering library.

        They are 1 − score / the highest score that the fit can give, with 0 on the diagonal.

        Example:
            >>> model.distance(vectors)
        """
        scores = torch.as_tensor(dot(vectors, vectors)).cpu().double().numpy()
        distances: np.ndarray = self.head.as_distance((scores + scores.T) / 2)
        np.fill_diagonal(distances, 0)
        return distances

    @property
    def distance_threshold(self) -> float | None:
        """`threshold`, as a `distance`."""
        return None if self.threshold is None else float(self.head.as_distance(self.threshold))

    @property
    def level(self) -> LevelName:
        return self.fit.level

    @property
    def method(self) -> Method:
        return self.fit.method

    @property
    def threshold(self) -> float | None:
        """The score above which two uses count as the same, if the default language has one."""
        verdict = self.fit.calibration_for(*self.fit.lexicon.side_languages)
        return verdict.threshold if verdict else None

    @property
    def frequencies(self) -> FrequencyTable:
        """The table for the default language."""
        return self.fit.lexicon.table()

    @property
    def signature(self) -> str:
        """One line that pins down what produced a score."""
        return signature(self.backbone, self.fit, self.preprocessor.prompt)

    def __repr__(self) -> str:
        return f"CosDisc({self.signature})"


def load(
    source: "ModelLike | Backbone | None",
    wanted: FitSelector,
    options: LoadOptions,
    usage: Overrides,
    base_model: "ModelLike | None" = None,
    make: Callable[[Backbone, Lexicon], Fit] | None = None,
) -> CosDisc:
    """`from_pretrained`, for the layers above. `make` is for a model with no such fit."""

    def made(backbone: Backbone, level: LevelName) -> Fit:
        from hf_cosdisc.fits.automatic import reference_fit

        plain = Fit.plain(backbone, level)
        lexicon = replace(usage, keeps_default_language=False).applied(backbone, plain).lexicon
        if make is not None:
            return make(backbone, lexicon)
        if wanted.method == "reranking":
            raise InputError("This model has no saved reranker. Make one with Reranker(model).")
        return reference_fit(backbone, level, lexicon.side_languages)

    if source is None:
        languages = side_languages(usage.language)
        source = default_model(wanted.level or wanted.usual, languages, wanted.method)
    backbone, fit = resolve(source, wanted, options, base_model, made)
    if not usage.allow_mismatch:
        fit.check_model(backbone.source.name, backbone.fingerprint)
    return CosDisc(backbone, usage.applied(backbone, fit))


def calibrate(model: CosDisc, pairs: "LabelledPairs", fewest: int | None = None) -> CosDisc:
    from hf_cosdisc.fits import calibration as calibrating

    calibrating.check_enough(pairs, fewest or calibrating.FEWEST_PAIRS)
    backbone, sides = model.backbone, (pairs.first, pairs.second)
    check_languages(backbone, model.fit, *sides)
    found, plain = (
        compare_uses(CosDisc(backbone, fit), *sides, name=pairs.places.__getitem__)[0]
        for fit in (model.fit, model.fit.uncorrected(backbone))
    )
    return CosDisc(backbone, calibrating.calibrated(model.fit, pairs, found, plain))


def _prompted(model: CosDisc, prompt: str | None, name: str | None) -> CosDisc:
    fit = model.fit.with_prompt(model.backbone, prompt, name)
    return model if fit is model.fit else CosDisc(model.backbone, fit)


def embed(model: CosDisc, batch: Batch, batch_size: int | None = None) -> Tensor:
    """(uses, width) discounted vectors."""
    states = model.encoder.pooled(batch, model.fit.parameters.layers, batch_size)
    vectors: Tensor = model.head(states, *for_alpha(batch.frequencies))
    return vectors


def embed_tokens(model: CosDisc, batch: Batch, batch_size: int | None = None) -> MatchedTexts:
    """A discounted vector for each piece."""
    states = model.encoder.tokens(batch, model.fit.parameters.layers, batch_size)
    vectors = model.head(states, batch.log_frequency)
    return MatchedTexts(vectors, batch.weights, batch.unknown, batch.tokens_per_use)


def compare_uses(
    model: CosDisc,
    first: Sequence[Use],
    second: Sequence[Use],
    batch_size: int | None = None,
    name: RowNames = "row {}".format,
) -> tuple[Comparison, Frequencies]:
    """Score parsed uses. The frequencies are those of `first` and then of `second`."""
    check_model_knows(model.backbone, model.fit, {use.language for use in (*first, *second)})
    if model.preprocessor.is_pooled:
        batch = model.preprocessor.batch_of_pairs(first, second, name)
        frequencies = batch.frequencies
        found = comparison.of_vectors(embed(model, batch, batch_size), frequencies)
    else:
        found, frequencies = _match(model, first, second, batch_size, name)
    return replace(
        found, calibrations=calibrations_for(model.backbone, model.fit, first, second)
    ), frequencies


def _match(
    model: CosDisc,
    first: Sequence[Use],
    second: Sequence[Use],
    batch_size: int | None,
    name: RowNames,
) -> tuple[Comparison, Frequencies]:
    model.preprocessor.check_lengths(first, second, name)
    pairs = zip(first, second, strict=True)
    chunks = list(parts_of_pairs(pairs, lambda use: len(use.text), _CHARACTERS_AT_ONCE))
    matches, predictions, references = [], [], []
    for chunk in progress("Matching", chunks or [[]], unit="part"):
        numbers: dict[Use, int] = {}
        flat = [numbers.setdefault(use, len(numbers)) for pair in chunk for use in pair]
        batch, (a, b) = (
            model.preprocessor.batch(list(numbers)),
            np.array(flat, int).reshape(-1, 2).T,
        )
        texts = embed_tokens(model, batch, batch_size)
        matches.append(greedy_match(texts, torch.from_numpy(a), torch.from_numpy(b)))
        del texts  # Or two parts' vectors are held at once.
        predictions.append(batch.frequencies[a])
        references.append(batch.frequencies[b])
    frequencies = Frequencies.joined(predictions + references)
    return comparison.of_matches(torch.cat(matches, -1), frequencies), frequencies
