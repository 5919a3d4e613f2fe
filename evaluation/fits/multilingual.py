"""The second stage of the tuned XLM-R: its English adapter goes on learning, in many languages."""

import random
from dataclasses import dataclass, replace

import numpy as np
import torch

from evaluation import public_data as data
from evaluation.fits.tuned import ENGLISH_STAGE
from evaluation.fits.upper_layers import UpperLayers
from evaluation.speed.timing import has_bfloat16
from evaluation.words import language_sets
from hf_cosdisc import CosDisc, Tuning
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.encoder.cache import default_cache
from hf_cosdisc.encoder.weights import Adapter
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.training.tuning import train
from hf_cosdisc.training.tuning_data import PairBatch, _by_length, cropped, training_split

TUNING = Tuning(batch_size=32, learning_rate=1e-3, discount=False, bfloat16=has_bfloat16())

Pair = tuple[Use, Use, float]


@dataclass(frozen=True)
class Run:
    """One run of tuning, which starts from the English adapter.

    It draws `scale` times each source's `drawn` pairs and reads them `passes` times, beside
    `english` pairs each of WiC train and MCL-WiC train. The contexts are ranges of characters to
    keep on each side of a target. One of Chinese says as much as three.
    """

    seed: int
    scale: float
    passes: int
    english: int
    context: tuple[int, int]
    chinese_context: tuple[int, int]
    token_dropout: float


RUNS = Run(0, 1, 2, 3600, (12, 70), (4, 24), 0.15), Run(1, 1.25, 1, 0, (20, 80), (8, 30), 0)
# The shares of the English adapter and of each run in the weights that ship.
SHARES = (0.1, 0.4, 0.5)


def english_split() -> tuple[list[LabelledPairs], list[LabelledPairs]]:
    """WiC train and MCL-WiC train: the pairs that the first stage learned, and those held out."""
    sets = [labelled_pairs(pairs, targets=True) for pairs in (data.wic("train"), data.mcl_train())]
    held_out = training_split(sets, [0, 0], TUNING.batch_size, seed=0).held_out
    words = {word for pairs in held_out for word in pairs.groups}
    return [pairs.subset([word not in words for word in pairs.groups]) for pairs in sets], held_out


def drawn(pairs: LabelledPairs, count: int, run: Run, rng: random.Random) -> list[Pair]:
    """Cropped pairs, half of them "same", so that no set's share is learned for its language."""

    def crop(use: Use) -> Use:
        context = run.chinese_context if use.language == "zh" else run.context
        return cropped(use, rng.randint(*context))

    chosen = []
    for label in 0.0, 1.0:
        rows = np.flatnonzero(pairs.scaled_labels == label).tolist()
        rows = (rng.sample(rows, len(rows)) * count)[: count // 2]
        chosen += [(crop(pairs.first[row]), crop(pairs.second[row]), label) for row in rows]
    return chosen


def drawn_pairs(run: Run) -> list[Pair]:
    rng, pairs = random.Random(run.seed), []
    for source in language_sets.split()[0]:
        pairs += drawn(source.pairs, round(run.scale * source.drawn), run, rng)
    pairs *= run.passes
    for english in english_split()[0]:
        pairs += drawn(english, run.english, run, rng)
    rng.shuffle(pairs)
    return pairs


def batches(model: UpperLayers, pairs: list[Pair]) -> list[PairBatch]:
    """Each batch mixes the sets, and has pairs of about one length."""
    model.remember([use for pair in pairs for use in pair[:2]])
    lengths = [max(len(model.lower[use][0]) for use in pair[:2]) for pair in pairs]
    groups = _by_length(lengths, TUNING.batch_size)
    random.Random(0).shuffle(groups)
    parts = (zip(*(pairs[row] for row in rows), strict=True) for rows in groups)
    return [PairBatch([*first, *second], list(labels)) for first, second, labels in parts]


def tuned_in(run: Run) -> Fit:
    """A run that is stopped resumes from its checkpoint."""
    english, pairs = CosDisc.from_pretrained(ENGLISH_STAGE, method="tuned"), drawn_pairs(run)
    start = replace(english.fit, allow_mismatch=True)
    start = start.with_parameters(calibration=None, calibrations={})
    torch.manual_seed(run.seed)
    sample = [first for first, _, _ in pairs[:64]]
    model = UpperLayers(english.backbone, start, TUNING, sample, run.token_dropout)
    model.continue_from(start)
    checkpoint = default_cache() / "multilingual" / f"{start.digest}-{len(pairs)}.pt"
    # A constant measure keeps the last step, so no held-out word has a say in the weights.
    train(model, batches(model, pairs), TUNING.learning_rate, lambda: 0.0, checkpoint)
    return model.to_fit()


def averaged(fits: list[Fit], shares: tuple[float, ...]) -> Fit:
    """The last fit, with the weighted mean of all the fits' adapters and transforms."""

    def mean(parts: list) -> dict[str, torch.Tensor]:
        weighted = list(zip(parts, shares, strict=True))
        return {
            name: sum(share * part.tensors[name].float() for part, share in weighted).to(tensor)
            for name, tensor in parts[-1].tensors.items()
        }

    adapter, transform = mean([f.adapter for f in fits]), mean([f.transform for f in fits])
    return replace(fits[-1], adapter=Adapter(adapter), transform=Transform(**transform))


def tuned_further() -> Fit:
    """The fit, without calibrations."""
    english = CosDisc.from_pretrained(ENGLISH_STAGE, method="tuned").fit
    return averaged([english, *map(tuned_in, RUNS)], SHARES)
