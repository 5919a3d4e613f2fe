"""A fit running on its model: texts → Batch → hidden states → vectors → scores."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.states import Encoder
from hf_cosdisc.errors import InputError, Unavailable
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.languages import calibrations_for, check_languages
from hf_cosdisc.formula.calibration import Calibration, PairCalibrations
from hf_cosdisc.formula.discount import Head
from hf_cosdisc.formula.matching import MatchedTexts, Penalties, best_matches
from hf_cosdisc.formula.transform import pool
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.inputs.batch import Batch, RowNames, for_alpha
from hf_cosdisc.inputs.levels import Level
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.inputs.token_pairs import TokenPairs
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.parts import parts, parts_of_pairs
from hf_cosdisc.io.terminal import progress

if TYPE_CHECKING:
    from hf_cosdisc.data.pairs import LabelledPairs

MIN_CALIBRATION_PAIRS = 30
# Every token's vector is held until its pair is matched, so pairs go through in parts.
_CHARACTERS_AT_ONCE = 300_000


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The one path from texts to vectors. Its three stages are built when first used.

        batch = pipeline.preprocessor.batch(uses)
        states = pipeline.states(batch)
        vectors = pipeline.vectors(states, batch.frequencies)

    `embed` is the last two steps in one. At level "tokens", use `token_states`, `token_vectors`
    and `embed_tokens`. `batch_size` is always the most texts in a forward pass.
    """

    backbone: Backbone
    fit: Fit

    @cached_property
    def preprocessor(self) -> Level:
        """Parses and tokenises texts, and looks up their frequencies."""
        return self.fit.level_on(self.backbone)

    @cached_property
    def encoder(self) -> Encoder:
        """Runs the model, with the fit's adapter if it has one."""
        return self.backbone.encoder_with(self.fit.adapter)

    @cached_property
    def head(self) -> Head:
        """Transforms hidden states, normalises them, and divides them by α."""
        return self.fit.head(self.backbone).to(self.backbone.device)

    def states(
        self, batch: Batch, layers: Sequence[int] | None = None, batch_size: int | None = None
    ) -> Tensor:
        """(uses, layers, width) pooled hidden states, by default of the fit's layers."""
        return self.encoder.pooled(batch, layers or self.fit.parameters.layers, batch_size)

    def token_states(
        self, batch: Batch, layers: Sequence[int] | None = None, batch_size: int | None = None
    ) -> Tensor:
        """(tokens, layers, width) hidden states, by default of the fit's layers."""
        return self.encoder.tokens(batch, layers or self.fit.parameters.layers, batch_size)

    def vectors(self, states: Tensor, frequencies: Frequencies) -> Tensor:
        """(uses, width) discounted vectors, from pooled states of the fit's layers."""
        vectors: Tensor = self.head(states, *for_alpha(frequencies))
        return vectors

    def token_vectors(self, states: Tensor, batch: Batch) -> MatchedTexts:
        """Each token's discounted vector, with its weight in `batch`, from the fit's layers."""
        vectors = self.head(states, batch.log_frequency)
        return MatchedTexts(vectors, batch.weights, batch.unknown, batch.tokens_per_use)

    def embed(self, batch: Batch, batch_size: int | None = None) -> Tensor:
        """(uses, width) discounted vectors."""
        return self.vectors(self.states(batch, batch_size=batch_size), batch.frequencies)

    def embed_tokens(self, batch: Batch, batch_size: int | None = None) -> MatchedTexts:
        """Each token's discounted vector, with its weight in `batch`."""
        return self.token_vectors(self.token_states(batch, batch_size=batch_size), batch)

    def compare(
        self,
        first: Sequence[Use],
        second: Sequence[Use],
        batch_size: int | None = None,
        name: RowNames = "row {}".format,
    ) -> tuple["Comparison", Frequencies]:
        """Score pairs whose languages the caller has checked. `name` names a row in errors.

        The frequencies that come back are those of `first` and then of `second`.
        """
        if self.preprocessor.is_pooled:
            batch = self.preprocessor.batch_of_pairs(first, second, name)
            frequencies = batch.frequencies
            comparison = compare_vectors(self.embed(batch, batch_size), frequencies)
        else:
            self.preprocessor.check_lengths(first, second, name)
            comparison, frequencies = self._match_tokens(first, second, batch_size)
        calibrations = calibrations_for(self.backbone, self.fit, first, second)
        return replace(comparison, calibrations=calibrations), frequencies

    def _match_tokens(
        self, first: Sequence[Use], second: Sequence[Use], batch_size: int | None
    ) -> tuple["Comparison", Frequencies]:
        parameters, uses = self.fit.parameters, zip(first, second, strict=True)
        penalties = parameters.penalties or Penalties()
        pair_parts = list(parts_of_pairs(uses, lambda use: len(use.text), _CHARACTERS_AT_ONCE))
        scores, exponents, conflicts, first_frequencies, second_frequencies = [], [], [], [], []
        for part in progress("Matching", pair_parts or [[]], unit="part"):
            pairs = TokenPairs.of(self.preprocessor, part)
            batch, weights = pairs.texts.batch, pairs.weights(parameters.weighting)
            matches = best_matches(self.embed_tokens(batch, batch_size), pairs.rows)
            scores.append([penalties.scores(best, weights, pairs.evidence) for best in matches])
            exponents.append(penalties.length_exponents(weights, pairs.evidence))
            conflicts.append(pairs.evidence.conflicts)
            first_frequencies.append(batch.frequencies[pairs.rows[:, 0]])
            second_frequencies.append(batch.frequencies[pairs.rows[:, 1]])
        frequencies = Frequencies.joined(first_frequencies + second_frequencies)
        with_alpha, without_alpha = torch.from_numpy(np.concatenate(scores, -1, dtype=np.float32))
        precision, recall, _ = with_alpha.numpy()
        comparison = _comparison(with_alpha[2], without_alpha[2], frequencies)
        comparison = replace(comparison, precision=precision, recall=recall)
        if parameters.penalties:
            comparison = replace(comparison, conflicts=np.concatenate(conflicts))
        return replace(comparison, length_exponents=np.concatenate(exponents)), frequencies

    def compare_with_plain(
        self, pairs: "LabelledPairs"
    ) -> Iterator[tuple["Comparison", "Comparison", Frequencies]]:
        """For each part of the pairs: the fit's comparison, plain cosine's, and the frequencies.

        The model runs once for both, unless the fit changes its input or its weights.
        """
        backbone, fit, network = copy.copy(self.backbone), self.fit, self.backbone.network
        has_targets = self.preprocessor.has_targets
        # Every layer of a word is asked for, as in fitting, whose states may be in the cache.
        layers = sorted(network.layers if has_targets else {*fit.parameters.layers, network.depth})
        sizes = [len(a.text) + len(b.text) for a, b in zip(pairs.first, pairs.second, strict=True)]
        for part in parts(range(len(pairs)), sizes.__getitem__, _CHARACTERS_AT_ONCE):
            if not (fit.parameters.echo or fit.adapter):
                backbone.encoder = _SharedPass(network, self.encoder, layers, has_targets)
            rows = slice(part[0], part[-1] + 1)
            sides, name = (pairs.first[rows], pairs.second[rows]), pairs.places[rows].__getitem__
            fitted, frequencies = Pipeline(backbone, fit).compare(*sides, name=name)
            plain, _ = Pipeline(backbone, fit.uncorrected(backbone)).compare(*sides, name=name)
            yield fitted, plain, frequencies

    def calibrate(self, pairs: "LabelledPairs", min_pairs: int | None = None) -> Fit:
        """The fit, with a threshold and a probability for each language of `pairs`."""
        from hf_cosdisc.data.pairs import check_direction

        min_pairs = min_pairs or MIN_CALIBRATION_PAIRS
        rows_of = {k: pairs.language_keys == k for k in np.unique(pairs.language_keys).tolist()}
        for key, rows in rows_of.items():
            labels = pairs.labels[rows]
            if len(labels) < min_pairs or not np.ptp(labels):
                raise InputError(
                    f"Calibrating needs {min_pairs} pairs in each language, both same and "
                    f"different. {key!r} has {len(labels)}, with {len(set(labels))} kinds of label."
                )
        check_languages(self.backbone, self.fit, pairs.first, pairs.second)
        # This reports the bad rows of all parts together.
        self.preprocessor.batch_of_pairs(pairs.first, pairs.second, pairs.places.__getitem__)
        compared = self.compare_with_plain(pairs)
        by_part = [(fitted.score, fitted.cosine, plain.score) for fitted, plain, _ in compared]
        columns = np.concatenate(by_part, 1, dtype=float)
        calibrations = {}
        for key, rows in rows_of.items():
            scores, cosines, plain_scores = columns[:, rows]
            labels, weights = pairs.scaled_labels[rows], np.ones(len(scores))
            check_direction(scores, labels, pairs.name)
            calibrations[key] = Calibration.fitted(scores, cosines, plain_scores, labels, weights)
        return self.fit.with_calibrations(calibrations, pairs)


@dataclass(frozen=True, eq=False)
class _SharedPass(Encoder):
    """Keeps the latest input's states on `layers`, for a second fit that reads the same tokens.

    Every fit pools a target alike, so those are kept pooled. A text's tokens are kept apart.
    """

    encoder: Encoder
    layers: list[int]
    has_targets: bool
    latest: list[Tensor] = field(default_factory=list)  # The ids and their states.

    def pooled(self, batch: Batch, layers: Sequence[int], batch_size: int | None = None) -> Tensor:
        states = self.tokens(batch, layers, batch_size)
        if self.has_targets:
            return states
        return pool(
            states.unbind(1), torch.arange(len(states)), batch.tokens_per_use, batch.weights
        )

    def tokens(self, batch: Batch, layers: Sequence[int], batch_size: int | None = None) -> Tensor:
        if not (self.latest and self.latest[0].equal(batch.ids)):
            self.latest.clear()
            run = self.encoder.pooled if self.has_targets else self.encoder.tokens
            self.latest.extend([batch.ids, run(batch, self.layers, batch_size)])
        return self.latest[1][:, [self.layers.index(layer) for layer in layers]]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Arrays with a value for each pair.

    `score` is discounted, and `cosine` is the same without α. `frequency_a` and `frequency_b` are
    each side's share of the corpus, and `seen_a` and `seen_b` say whether the table has its words.
    At level `tokens` the score is F1.
    """

    score: np.ndarray
    cosine: np.ndarray
    frequency_a: np.ndarray
    frequency_b: np.ndarray
    seen_a: np.ndarray
    seen_b: np.ndarray
    precision: np.ndarray | None = None
    recall: np.ndarray | None = None
    calibrations: PairCalibrations | None = None
    length_exponents: np.ndarray | float = 1.0  # See `Penalties.length`.
    conflicts: np.ndarray | None = None  # As in `Evidence`, if the fit has penalties.

    def __len__(self) -> int:
        return len(self.score)

    def __repr__(self) -> str:
        shown = {"score": self.score}
        if self.calibrations is not None:
            shown["same"] = self.calibrations.same(self.score)
            shown["probability"] = self.calibrations.probability(self.score)
            if self.calibrations.withheld:
                for name in "same", "probability":
                    shown[name] = shown[name].astype(object)
                    shown[name][list(self.calibrations.withheld)] = None
        others = ("cosine", "precision", "recall", "frequency_a", "frequency_b")
        shown |= {name: values for name in others if (values := getattr(self, name)) is not None}
        return f"Comparison({', '.join(f'{name}={values!r}' for name, values in shown.items())})"

    @property
    def same(self) -> np.ndarray:
        """Whether the two have the same meaning."""
        return self._all_calibrations().same(self.score)

    @property
    def probability(self) -> np.ndarray:
        """The probability that the two have the same meaning."""
        return self._all_calibrations().probability(self.score)

    @property
    def log_frequency(self) -> np.ndarray:
        """The mean of the two sides' log2 frequencies."""
        mean: np.ndarray = (np.log2(self.frequency_a) + np.log2(self.frequency_b)) / 2
        return mean

    def _all_calibrations(self) -> PairCalibrations:
        if self.calibrations is None:
            raise Unavailable(
                "This fit has no prediction or probability: those need a threshold, fitted under "
                "the same prompt. Use .score, or model.calibrate(pairs) with 30 or more labelled "
                "word pairs or text pairs."
            )
        for row, reason in self.calibrations.withheld.items():
            raise Unavailable(f"There is no prediction for row {row}. {reason}")
        return self.calibrations


def compare_vectors(vectors: Tensor, frequencies: Frequencies) -> Comparison:
    """Compare the first half of (uses, width) discounted vectors with the second half."""
    first, second = vectors.unflatten(0, (2, len(vectors) // 2))
    score = (first * second).sum(-1)
    lengths = (first.norm(dim=-1) * second.norm(dim=-1)).clamp(min=1e-30)
    return _comparison(score, (score / lengths).clamp(-1, 1), frequencies)


def _comparison(score: Tensor, cosine: Tensor, frequencies: Frequencies) -> Comparison:
    frequency_a, frequency_b = np.exp2(frequencies.log).reshape(2, -1)
    seen_a, seen_b = frequencies.seen.reshape(2, -1)
    return Comparison(
        score.cpu().numpy(), cosine.cpu().numpy(), frequency_a, frequency_b, seen_a, seen_b
    )


def result_columns(comparison: Comparison) -> dict[str, list[Any]]:
    """A comparison as plain lists, rounded to the digits that float32 supports."""
    arrays = {"score": comparison.score, "cosine": comparison.cosine}
    if comparison.precision is not None and comparison.recall is not None:
        arrays |= {"precision": comparison.precision, "recall": comparison.recall}
    if comparison.calibrations is not None:
        arrays["same"] = comparison.calibrations.same(comparison.score)
        arrays["probability"] = comparison.calibrations.probability(comparison.score)
    arrays |= {"frequency1": comparison.frequency_a, "frequency2": comparison.frequency_b}
    arrays["in_table"] = comparison.seen_a & comparison.seen_b
    columns: dict[str, list[Any]] = {
        name: values.tolist() if values.dtype == bool else [float(f"{v:.7g}") for v in values]
        for name, values in arrays.items()
    }
    for row in comparison.calibrations.withheld if comparison.calibrations else ():
        columns["same"][row] = columns["probability"][row] = None
    return columns
