"""`CosDisc`: text → Batch → encoder → Head."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor, nn

from hf_cosdisc.artifact.config import Method
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.resolving import Wanted, backbone_of, resolve
from hf_cosdisc.artifact.signature import signature
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.batch import Batch, RowNames, for_alpha
from hf_cosdisc.encoding.loading import Device, Dtype, Loading, Token
from hf_cosdisc.encoding.targets import Use, Uses
from hf_cosdisc.errors import InputError, check_positive
from hf_cosdisc.formula.matching import MatchedTexts, greedy_match
from hf_cosdisc.formula.similarity import Listed, Scores, Vectors, dot, dot_pairwise
from hf_cosdisc.frequency.lexicon import Frequencies, Tables
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.levels import LevelName, comparison
from hf_cosdisc.levels.comparison import Comparison
from hf_cosdisc.runtime.parts import parts
from hf_cosdisc.runtime.progress import progress

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo
    from transformers import PreTrainedTokenizerBase as Tokenizer

# A Hub id, a folder, a `transformers` model, a SentenceTransformer, or a CosDisc's model.
ModelLike: TypeAlias = "str | Path | nn.Module | CosDisc"
# Every piece's vector is held until its pair is matched, so pairs go through in parts.
_CHARACTERS_AT_ONCE = 300_000


class CosDisc:
    """Frequency-discounted similarity for one model at one level.

    Get one from `from_pretrained`, `plain` or `DiscountTrainer.train`.
    """

    def __init__(self, backbone: Backbone, fit: Fit) -> None:
        fit.check_shape(backbone)
        self.backbone, self.fit = backbone, fit
        self.batcher, self.head = fit.level_on(backbone), fit.head().to(backbone.device)

    @classmethod
    def from_pretrained(
        cls,
        name: ModelLike,
        *,
        level: LevelName | None = None,
        method: Method | None = None,
        frequencies: Tables = None,
        language: Languages = None,
        base_model: "ModelLike | None" = None,
        allow_mismatch: bool = False,
        revision: str | None = None,
        token: Token = None,
        device: Device = None,
        dtype: Dtype = None,
        tokenizer: "Tokenizer | None" = None,
        trust_remote_code: bool = False,
    ) -> "CosDisc":
        """Load a fit from a folder, else one shipped for the model `name`, else from the Hub.

        Args:
            name: A fit's folder or Hub id, or a model with a shipped fit.
            level, method: Which of several fits. By default, level "word" and the best method.
                `method="plain"` turns every correction off.
            frequencies: A table, count file or counts to use in place of the fit's.
            language: The texts' language, or one for each side of a pair.
            base_model: Another copy of the fit's model, to run it on.
            allow_mismatch: Run the fit even on a model that it was not made for.
            revision, token: As elsewhere on the Hub.
            device, dtype: By default the best device and float32, or those of a model passed in.
            tokenizer: Needed with a `transformers` model that is passed in.
            trust_remote_code: For a base model that has code of its own.

        Raises:
            InputError: If there is no such fit, or the model is not the one that it is for.

        Example:
            >>> model = CosDisc.from_pretrained("google-bert/bert-base-uncased")
        """
        options = Loading(revision, token, device, dtype, tokenizer, trust_remote_code)
        wanted = Wanted(level, method)
        return load(name, wanted, options, frequencies, language, base_model, allow_mismatch)

    @classmethod
    def plain(
        cls,
        model: ModelLike,
        *,
        level: LevelName = "word",
        layer: int | None = None,
        frequencies: Tables = None,
        language: Languages = None,
        revision: str | None = None,
        token: Token = None,
        device: Device = None,
        dtype: Dtype = None,
        tokenizer: "Tokenizer | None" = None,
        trust_remote_code: bool = False,
    ) -> "CosDisc":
        """Any model with every correction off: cosine on the raw `layer`, the last by default.

        The other arguments are those of `from_pretrained`.

        Example:
            >>> baseline = CosDisc.plain("google-bert/bert-base-uncased", level="tokens", layer=9)
        """
        options = Loading(revision, token, device, dtype, tokenizer, trust_remote_code)
        backbone = backbone_of(model, options)
        return cls(
            backbone, Fit.plain(backbone, level, layer).with_frequencies(frequencies, language)
        )

    @overload
    def encode(
        self,
        uses: Uses,
        *,
        batch_size: int | None = None,
        language: str | None = None,
        convert_to_tensor: Literal[False] = False,
    ) -> np.ndarray: ...
    @overload
    def encode(
        self,
        uses: Uses,
        *,
        batch_size: int | None = None,
        language: str | None = None,
        convert_to_tensor: Literal[True],
    ) -> Tensor: ...
    def encode(
        self,
        uses: Uses,
        *,
        batch_size: int | None = None,
        language: str | None = None,
        convert_to_tensor: bool = False,
    ) -> Scores:
        """Vectors whose dot products are the scores.

        Args:
            uses: Texts. At level "word", each is "a <t>marked</t> word", (text, word) or
                (text, (start, end)).
            batch_size: The most texts in a forward pass. By default, as their lengths suit.
            language: The texts' language, if not the model's default.
            convert_to_tensor: Give a tensor on the model's device, and no NumPy array.

        Returns:
            (n, d) float32, in the order of `uses`.

        Example:
            >>> vectors = model.encode(["The river <t>bank</t>.", ("Two banks failed.", "bank")])
        """
        check_positive("batch_size", batch_size)
        if not self.batcher.is_pooled:
            raise InputError(
                'Level "tokens" has no single vector. Use compare(), or level="sentence".'
            )
        batch = self.batcher.batch(self.batcher.parse(uses, language)).checked()
        batch.frequencies.check_coverage()
        vectors = embed(self, batch, batch_size)
        return vectors if convert_to_tensor else vectors.cpu().numpy()

    def compare(
        self,
        uses_a: Uses,
        uses_b: Uses,
        *,
        batch_size: int | None = None,
        language: Languages = None,
    ) -> Comparison:
        """Score corresponding uses.

        Args:
            uses_a, uses_b: As many uses each, in the forms that `encode` takes. At level "tokens",
                predictions and references.
            batch_size: As for `encode`.
            language: One language, or one for each side.

        Returns:
            The scores, with verdicts and probabilities where the fit has a threshold.

        Example:
            >>> model.compare("The river <t>bank</t>.", "The <t>bank</t> lent it.").same
        """
        check_positive("batch_size", batch_size)
        first, second = self.batcher.parse_pairs(uses_a, uses_b, language)
        found, frequencies = compare_uses(self, first, second, batch_size)
        frequencies.check_coverage()
        return found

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

    @property
    def level(self) -> LevelName:
        return self.fit.level

    @property
    def method(self) -> Method:
        return self.fit.method

    @property
    def threshold(self) -> float | None:
        """The score above which two uses count as the same, if the fit has one."""
        verdict = self.fit.parameters.verdict
        return verdict.threshold if verdict else None

    @property
    def frequencies(self) -> FrequencyTable:
        """The table for the default language."""
        return self.fit.lexicon.table()

    @property
    def signature(self) -> str:
        """One line that pins down what produced a score."""
        return signature(self.backbone, self.fit, self.batcher.prompt)

    def __repr__(self) -> str:
        return f"CosDisc({self.signature})"

    def save_pretrained(
        self, folder: str | Path, *, include_weights: bool = False, overwrite: bool = False
    ) -> Path:
        """Save the fit, its frequency tables and its card.

        Args:
            folder: Where to save. Other fits and files there are left alone.
            include_weights: Bundle the base model. One that exists only in memory, or came in a
                bundle, is always bundled.
            overwrite: Replace a fit of this level and method even if it is another model's.

        Returns:
            The fit's own folder, `folder`/cosdisc/<level>-<method>.

        Example:
            >>> model.save_pretrained("my-fit")
        """
        from hf_cosdisc.artifact.saving import save

        return save(self.fit, self.backbone, Path(folder), include_weights, overwrite)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: Token = None,
        revision: str | None = None,
        create_pr: bool = False,
        commit_message: str | None = None,
        include_weights: bool = False,
        base_model: str | None = None,
        license: str | None = None,
    ) -> "CommitInfo":
        """Publish the fit, its frequency tables and its card in one commit, and log the files.

        Args:
            repo_id, token, revision, create_pr, commit_message: As elsewhere on the Hub.
            private: By default, a new repository is private if a table is counted from a corpus.
            include_weights, base_model: The fit of a local model needs one of these: its weights
                go along, or it names its Hub id.
            license: The Hub's id of a licence. By default, that of the training data.

        Returns:
            The commit, with its URL.

        Example:
            >>> model.push_to_hub("me/my-fit")  # doctest: +SKIP
        """
        from hf_cosdisc.artifact.pushing import Push, push

        to = Push(repo_id, private, token, revision, create_pr, commit_message)
        return push(self.fit, self.backbone if include_weights else None, base_model, license, to)


def load(
    source: ModelLike,
    wanted: Wanted,
    options: Loading,
    frequencies: Tables = None,
    language: Languages = None,
    base_model: "ModelLike | None" = None,
    allow_mismatch: bool = False,
) -> CosDisc:
    """`from_pretrained`, for the layers whose usual level is not "word"."""
    backbone, fit = resolve(source, wanted, options, base_model)
    if not allow_mismatch:
        fit.check_model(backbone.source.name, backbone.fingerprint)
    return CosDisc(backbone, fit.with_frequencies(frequencies, language))


def embed(model: CosDisc, batch: Batch, batch_size: int | None = None) -> Tensor:
    """(uses, width) discounted vectors."""
    states = model.backbone.reader.pooled(batch, model.fit.parameters.layers, batch_size)
    vectors: Tensor = model.head(states, *for_alpha(batch.frequencies))
    return vectors


def compare_uses(
    model: CosDisc,
    first: Sequence[Use],
    second: Sequence[Use],
    batch_size: int | None = None,
    name: RowNames = "row {}".format,
) -> tuple[Comparison, Frequencies]:
    """Score parsed uses. The frequencies are those of `first` and then of `second`."""
    if not model.batcher.is_pooled:
        return _match(model, first, second, batch_size, name)
    batch, parameters = model.batcher.batch_of_pairs(first, second, name), model.fit.parameters
    found = comparison.of_vectors(
        embed(model, batch, batch_size), batch.frequencies, parameters.verdict
    )
    if parameters.verdict and not parameters.twice and model.backbone.network.is_causal:
        found = replace(found, unseen_context=comparison.alike_up_to_target(first, second))
    return found, batch.frequencies


def _match(
    model: CosDisc,
    first: Sequence[Use],
    second: Sequence[Use],
    batch_size: int | None,
    name: RowNames,
) -> tuple[Comparison, Frequencies]:
    model.batcher.check_lengths(first, second, name)
    pairs = zip(first, second, strict=True)
    chunks = list(parts(pairs, lambda p: len(p[0].text) + len(p[1].text), _CHARACTERS_AT_ONCE))
    matches, predictions, references = [], [], []
    for chunk in progress("Matching", chunks or [[]], unit="part"):
        numbers: dict[Use, int] = {}
        flat = [numbers.setdefault(use, len(numbers)) for pair in chunk for use in pair]
        batch, (a, b) = model.batcher.batch(list(numbers)), np.array(flat, int).reshape(-1, 2).T
        states = model.backbone.reader.pieces(batch, model.fit.parameters.layers, batch_size)
        vectors = model.head(states, batch.log_frequency)
        texts = MatchedTexts(vectors, batch.weights, batch.unknown, batch.sizes)
        matches.append(greedy_match(texts, torch.from_numpy(a), torch.from_numpy(b)))
        predictions.append(batch.frequencies[a])
        references.append(batch.frequencies[b])
    frequencies = Frequencies.joined(predictions + references)
    return comparison.of_matches(torch.cat(matches, -1), frequencies), frequencies
