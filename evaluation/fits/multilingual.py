"""The later stages of the tuned XLM-R: its English adapter goes on learning, in many languages.

The second stage reads public pairs, and the third adds sense-tagged sentences.
"""

import hashlib
import random
from dataclasses import dataclass, replace

import numpy as np
import torch

from evaluation import public_data as data
from evaluation.fits.tuned import ENGLISH_STAGE
from evaluation.fits.upper_layers import UpperLayers, WordBatch
from evaluation.speed.timing import has_bfloat16
from evaluation.words import language_sets, sense_examples
from hf_cosdisc import CosDisc, Tuning
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.encoder.backbone import Backbone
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
    """One run of tuning, which starts from the adapter of the stage before.

    It draws `scale` times each source's `drawn` pairs and reads them `passes` times, beside
    `english` pairs each of WiC train and MCL-WiC train. The contexts are ranges of characters to
    keep on each side of a target. One of Chinese says as much as three. A run that
    `reads_senses` also trains on the model-written words, and on a sample of SemCor's.
    """

    seed: int
    scale: float
    passes: int
    english: int
    context: tuple[int, int]
    chinese_context: tuple[int, int]
    token_dropout: float
    reads_senses: bool = False


# A stage ends with a weighted mean: of the adapter that it started from, and of its runs'.
# These are the runs with their shares, and the starting adapter has the rest.
STAGES = (
    {
        Run(0, 1, 2, 3600, (12, 70), (4, 24), 0.15): 0.4,
        Run(1, 1.25, 1, 0, (20, 80), (8, 30), 0): 0.5,
    },
    {
        Run(2, 0.5, 1, 600, (20, 70), (8, 26), 0.1, reads_senses=True): 0.35,
        Run(3, 0.5, 1, 600, (30, 110), (10, 36), 0, reads_senses=True): 0.35,
    },
)
_WORDS_IN_BATCH, _SEMCOR_WORDS = 8, 1200


def english_split() -> tuple[list[LabelledPairs], list[LabelledPairs]]:
    """WiC train and MCL-WiC train: the pairs that the first stage learned, and those held out."""
    sets = [labelled_pairs(pairs, targets=True) for pairs in (data.wic("train"), data.mcl_train())]
    held_out = training_split(sets, [0, 0], TUNING.batch_size, seed=0).held_out
    words = {word for pairs in held_out for word in pairs.groups}
    return [pairs.subset([word not in words for word in pairs.groups]) for pairs in sets], held_out


def held_out_english_words() -> set[str]:
    """The lemmas that no stage trains on, in any English set."""
    return {word for pairs in english_split()[1] for word in pairs.groups}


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


def pair_batches(model: UpperLayers, pairs: list[Pair]) -> list[PairBatch]:
    """Each batch mixes the sets, and has pairs of about one length."""
    model.remember([use for pair in pairs for use in pair[:2]])
    lengths = [max(len(model.lower[use][0]) for use in pair[:2]) for pair in pairs]
    groups = _by_length(lengths, TUNING.batch_size)
    random.Random(0).shuffle(groups)
    parts = (zip(*(pairs[row] for row in rows), strict=True) for rows in groups)
    return [PairBatch([*first, *second], list(labels)) for first, second, labels in parts]


def word_batches(run: Run) -> list[WordBatch]:
    """Each batch mixes the languages. A word of SemCor gives up to three uses of three senses."""
    rng = random.Random(run.seed)

    def some_uses(senses: sense_examples.Senses) -> sense_examples.Senses:
        repeated_first = sorted(senses, key=lambda uses: (len(uses) < 2, rng.random()))
        samples = (rng.sample(uses, min(3, len(uses))) for uses in repeated_first[:3])
        return [[cropped(use, rng.randint(20, 60)) for use in uses] for uses in samples]

    semcor = rng.sample(sense_examples.semcor(without=held_out_english_words()), _SEMCOR_WORDS)
    words = [*sense_examples.written_split()[0], *map(some_uses, semcor)]
    rng.shuffle(words)
    starts = range(0, len(words), _WORDS_IN_BATCH)
    return [WordBatch.of(words[start : start + _WORDS_IN_BATCH]) for start in starts]


def tuned_in(run: Run, backbone: Backbone, start: Fit) -> Fit:
    """A run that is stopped resumes from its checkpoint."""
    pairs = drawn_pairs(run)
    torch.manual_seed(run.seed)
    sample = [first for first, _, _ in pairs[:64]]
    model = UpperLayers(backbone, start, TUNING, sample, run.token_dropout)
    model.continue_from(start)
    batches = pair_batches(model, pairs)
    if run.reads_senses:
        batches += word_batches(run)
        model.remember([use for batch in batches for use in batch.uses])
        random.Random(run.seed).shuffle(batches)
    key = hashlib.sha256(repr((start.digest, TUNING, run, batches)).encode()).hexdigest()
    checkpoint = default_cache() / "multilingual" / f"{key[:32]}.pt"
    # A constant measure keeps the last step, so no held-out word has a say in the weights.
    train(model, batches, TUNING.learning_rate, lambda: 0.0, checkpoint)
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
    english = CosDisc.from_pretrained(ENGLISH_STAGE, method="tuned")
    fit = replace(english.fit, allow_mismatch=True)
    fit = fit.with_parameters(calibration=None, calibrations={})
    for stage in STAGES:
        tuned, shares = [tuned_in(run, english.backbone, fit) for run in stage], stage.values()
        fit = averaged([fit, *tuned], (1 - sum(shares), *shares))
    return fit
