"""The second stage of the tuned XLM-R: its English adapter goes on learning, in many languages."""

import random
from dataclasses import replace

import numpy as np
import torch
from peft.helpers import disable_input_dtype_casting

from evaluation import public_data as data
from evaluation.fits.tuned import ENGLISH_STAGE
from evaluation.speed.timing import has_bfloat16
from evaluation.words import language_sets
from hf_cosdisc import CosDisc, Tuning
from hf_cosdisc.data.pairs import LabelledPairs, labelled_pairs
from hf_cosdisc.encoder.cache import default_cache
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.training.lora import LoraModel
from hf_cosdisc.training.tuning import train
from hf_cosdisc.training.tuning_data import PairBatch, cropped, training_split

# Pairs drawn from WiC train and MCL-WiC train, so that English is not forgotten.
ENGLISH_DRAWN = (3600, 3600)
# The range of characters kept on each side of a target. One of Chinese says as much as three.
CONTEXT, CHINESE_CONTEXT = (12, 80), (6, 30)
TUNING = Tuning(batch_size=32, learning_rate=1e-3, discount=False, bfloat16=has_bfloat16())

Pair = tuple[Use, Use, float]


def english_split() -> tuple[list[LabelledPairs], list[LabelledPairs]]:
    """WiC train and MCL-WiC train: the pairs that the first stage learned, and those held out."""
    sets = [labelled_pairs(pairs, targets=True) for pairs in (data.wic("train"), data.mcl_train())]
    held_out = training_split(sets, [0, 0], TUNING.batch_size, seed=0).held_out
    words = {word for pairs in held_out for word in pairs.groups}
    return [pairs.subset([word not in words for word in pairs.groups]) for pairs in sets], held_out


def drawn(pairs: LabelledPairs, count: int, rng: random.Random) -> list[Pair]:
    """Cropped pairs, half of them "same", so that no set's share is learned for its language."""

    def crop(use: Use) -> Use:
        return cropped(use, rng.randint(*CHINESE_CONTEXT if use.language == "zh" else CONTEXT))

    chosen = []
    for label in 0.0, 1.0:
        rows = np.flatnonzero(pairs.scaled_labels == label).tolist()
        rows = (rng.sample(rows, len(rows)) * count)[: count // 2]
        chosen += [(crop(pairs.first[row]), crop(pairs.second[row]), label) for row in rows]
    return chosen


def batches() -> list[PairBatch]:
    """Each batch mixes the sets."""
    rng, size = random.Random(0), TUNING.batch_size
    counts = [(source.pairs, source.drawn) for source in language_sets.split()[0]]
    counts += zip(english_split()[0], ENGLISH_DRAWN, strict=True)
    pairs = [pair for data_set, count in counts for pair in drawn(data_set, count, rng)]
    rng.shuffle(pairs)
    parts = (zip(*pairs[n : n + size], strict=True) for n in range(0, len(pairs), size))
    return [PairBatch([*first, *second], list(labels)) for first, second, labels in parts]


def tuned_further() -> Fit:
    """The fit, without calibrations. A run that is stopped resumes from its checkpoint."""
    english, steps = CosDisc.from_pretrained(ENGLISH_STAGE, method="tuned"), batches()
    start = replace(english.fit, allow_mismatch=True)
    start = start.with_parameters(calibration=None, calibrations={})
    torch.manual_seed(0)
    model = LoraModel(english.backbone, start, TUNING, steps[0].uses, sense_words=[])
    model.continue_from(start)
    checkpoint = default_cache() / "multilingual" / f"{start.digest}-{len(steps)}.pt"
    # On a CPU, plain attention and LoRA in bfloat16 take a quarter off each step.
    module = model.encoder.network.module
    module.set_attn_implementation("eager")
    autocast = torch.autocast("cpu", enabled=TUNING.bfloat16, cache_enabled=False)
    with autocast, disable_input_dtype_casting(module, active=TUNING.bfloat16):
        # A constant measure keeps the last step, so no held-out word has a say in the weights.
        train(model, steps, TUNING.learning_rate, lambda: 0.0, checkpoint)
    return model.to_fit()
