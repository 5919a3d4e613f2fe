"""`CosDisc`, the class that users hold. It checks their input, and runs it through a Pipeline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor, nn

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions, Token
from hf_cosdisc.errors import InputError, check_positive
from hf_cosdisc.fits.fit import Fit, Method, signature
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.pipeline import Comparison, Pipeline
from hf_cosdisc.fits.resolve import FitSelector, Overrides, backbone_of, load
from hf_cosdisc.fits.sharing import Shareable
from hf_cosdisc.formula.discount import Listed, Scores, Vectors, dot, dot_pairwise
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import Languages, RowLanguages
from hf_cosdisc.inputs.levels import LevelName
from hf_cosdisc.inputs.targets import Uses

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hf_cosdisc.data.pairs import Pairs

# A Hub id, a folder, a `transformers` model, a SentenceTransformer, or a CosDisc's model.
ModelLike: TypeAlias = "str | Path | nn.Module | CosDisc"


class CosDisc(Shareable):
    """Frequency-discounted similarity for one model at one level.

    Get one from `from_pretrained`, `plain` or `DiscountTrainer.train`.
    """

    backbone: Backbone

    def __init__(self, backbone: Backbone, fit: Fit) -> None:
        fit.check_shape(backbone)
        self.backbone, self.fit = backbone, fit
        self.pipeline = Pipeline(backbone, fit)
        self.preprocessor = self.pipeline.preprocessor
        self.encoder = self.pipeline.encoder
        self.head = self.pipeline.head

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
        """Load a fit or any model. A model with no fit gets an unlabelled one, which is cached.

        Args:
            name: A fit's folder or Hub id, or a model. By default, one that suits the level and
                the language.
            level, method: Which fit to load. The default level is "word", unless the folder holds
                only one fit. The default method is "calibrated", or outside English "tuned" if one
                ships. "tuned" is the most accurate, "semcor" is tuned without non-commercial data,
                and "plain" turns every correction off.
            frequencies: A table, count file, counts or Hub id to use in place of the fit's.
            language: The texts' language, or one for each side of a pair.
            prompt, prompt_name: What goes before each text, as in sentence-transformers.
            base_model: Where to load the fit's model from, in place of the name that it records.
            allow_mismatch: Continue even if the model is not the fit's, or the language does not
                suit the model or the texts.
            revision, token: As elsewhere on the Hub.
            device: By default the best one, or that of a model passed in.
            dtype: By default float32, or that of a model passed in. "auto" is the quickest float
                that the hardware has. "int8" is quicker still, on x86 processors.
            tokenizer: Needed with a `transformers` model that is passed in.
            trust_remote_code: For a base model that has code of its own.

        Raises:
            InputError: If there is no such fit, or the model is not the one that it is for.

        Example:
            >>> model = CosDisc.from_pretrained("google-bert/bert-base-uncased")
        """
        options = LoadOptions(revision, token, device, dtype, tokenizer, trust_remote_code)
        overrides = Overrides(frequencies, language, prompt, prompt_name, allow_mismatch)
        return cls(*load(name, FitSelector(level, method), options, overrides, base_model))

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
        overrides = Overrides(frequencies, language, prompt, prompt_name, allow_mismatch)
        return cls(backbone, overrides.applied(backbone, Fit.plain(backbone, level, layer)))

    @overload
    def encode(
        self,
        uses: Uses,
        *,
        batch_size: int | None = None,
        language: str | Sequence[str] | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        discount: bool = True,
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
        discount: bool = True,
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
        discount: bool = True,
        convert_to_tensor: bool = False,
    ) -> Scores:
        """Vectors whose dot products are the scores.

        Args:
            uses: Texts. At level "word", each is "a <t>marked</t> word", (text, word) or
                (text, (start, end)).
            batch_size: The most texts in a forward pass. By default it depends on their lengths.
            language: The texts' language, or one for each, if not the model's default.
            prompt, prompt_name: What goes before each text, if not the model's default.
            discount: False leaves out α, and gives the fit's vectors at unit length.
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
        pipeline = self._pipeline_with(prompt, prompt_name)
        batch = pipeline.preprocessor.batch(parsed).checked()
        if check_languages(self.backbone, self.fit, parsed, strict=False):
            batch.frequencies.check_coverage()
        vectors = pipeline.embed(batch, batch_size)
        if not discount:  # α only sets a vector's length.
            vectors = nn.functional.normalize(vectors, dim=-1)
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
        """Score each use in `uses_a` against the one at the same position in `uses_b`.

        Args:
            uses_a, uses_b: Two lists of equal length, in the forms that `encode` takes. At level
                "tokens", they are the predictions and the references.
            batch_size, prompt, prompt_name: As for `encode`.
            language: One language, a tuple with one for each side, or a list with one of those
                for each row.

        Returns:
            The scores, with predictions and probabilities where the fit has a threshold.

        Example:
            >>> model.compare("The river <t>bank</t>.", "The <t>bank</t> lent it.").same
        """
        check_positive("batch_size", batch_size)
        first, second = self.preprocessor.parse_pairs(uses_a, uses_b, language)
        pipeline = self._pipeline_with(prompt, prompt_name)
        is_right_language = check_languages(self.backbone, self.fit, first, second, strict=False)
        comparison, frequencies = pipeline.compare(first, second, batch_size)
        if is_right_language:  # Otherwise low coverage has been explained already.
            frequencies.check_coverage()
        return comparison

    def _pipeline_with(self, prompt: str | None, prompt_name: str | None) -> Pipeline:
        fit = self.fit.with_prompt(self.backbone, prompt, prompt_name)
        return self.pipeline if fit is self.fit else Pipeline(self.backbone, fit)

    def calibrate(self, pairs: "Pairs", *, language: Languages = None) -> "CosDisc":
        """Fit the threshold and the probability for the pairs' language, and nothing else.

        Args:
            pairs: 30 or more labelled pairs, with about the same share of "same" as the pairs
                that you will score.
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
        return CosDisc(self.backbone, self.pipeline.calibrate(checked))

    @overload
    def similarity(self, a: Tensor, b: Vectors) -> Tensor: ...
    @overload
    def similarity(self, a: Listed, b: Listed) -> np.ndarray: ...
    def similarity(self, a: Vectors, b: Vectors) -> Scores:
        """The (n, m) scores of (n, d) and (m, d) vectors from `encode`.

        The result is a tensor if the vectors are.

        Example:
            >>> model.similarity(vectors, vectors)
        """
        return dot(a, b)

    @overload
    def similarity_pairwise(self, a: Tensor, b: Vectors) -> Tensor: ...
    @overload
    def similarity_pairwise(self, a: Listed, b: Listed) -> np.ndarray: ...
    def similarity_pairwise(self, a: Vectors, b: Vectors) -> Scores:
        """The (n,) scores of corresponding (n, d) vectors from `encode`.

        The result is a tensor if the vectors are.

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
        """`threshold` on the scale of `distance`."""
        return None if self.threshold is None else float(self.head.as_distance(self.threshold))

    @property
    def level(self) -> LevelName:
        return self.fit.level

    @property
    def method(self) -> Method:
        return self.fit.method

    @property
    def threshold(self) -> float | None:
        """The score above which two uses count as the same, if the default language has one.

        In a fit for several languages, a pair's threshold also depends on its length, and on
        whether its targets are spelled alike.
        """
        calibration = self.fit.calibration_for(*self.fit.lexicon.side_languages)
        return calibration.threshold if calibration else None

    @property
    def frequencies(self) -> FrequencyTable:
        """The table for the default language."""
        return self.fit.lexicon.table()

    @property
    def signature(self) -> str:
        """One line that identifies the model, fit and settings behind a score."""
        return signature(self.backbone, self.fit, self.preprocessor.prompt)

    def __repr__(self) -> str:
        return f"CosDisc({self.signature})"

    def __reduce__(self) -> tuple[object, ...]:
        """A model from the Hub is pickled as its name and commit, and any other with its weights.

        `datasets.map` pickles its function to fingerprint it, and again for each worker.
        """
        adapter = self.fit.adapter and replace(self.fit.adapter)
        fit = replace(self.fit, adapter=adapter)  # These copies have nothing cached.
        if self.backbone.hub_options is None:
            return CosDisc, (self.backbone, fit)
        return _loaded_again, (self.backbone.source.name, self.backbone.hub_options, fit)


def _loaded_again(name: str, options: LoadOptions, fit: Fit) -> CosDisc:
    return CosDisc(backbone_of(name, replace(options, loaded={})), fit)
