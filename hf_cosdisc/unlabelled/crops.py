"""Same-meaning pairs without labels: a use in its passage, and in a few words cut from it."""

import random
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.formula.directions import contrasts, scatter
from hf_cosdisc.formula.transform import Transform, standardiser
from hf_cosdisc.frequency.words import word_spans
from hf_cosdisc.unlabelled.word_states import WordStates

_WORDS = 1000
_SHRINKAGE_AND_POWER = (10, 2)


def crop(use: Use, before: int, after: int) -> Use:
    """The target with so many words on each side, written as a sentence."""
    ((start, end),) = use.spans
    spans = list(word_spans(use.text, use.language))
    left = [*(a for a, b in spans if b <= start), start][-before - 1 :][0]
    right = [end, *(b for a, b in spans if a >= end)][: after + 1][-1]
    text = use.text[left:right]
    capital = text[0].upper() if len(text[0].upper()) == 1 else text[0]
    return Use(f"{capital}{text[1:]}.", ((start - left, end - left),), use.language)


def transform_from_crops(
    backbone: Backbone,
    fit: Fit,
    uses: Mapping[str, Sequence[Use]],
    word_states: WordStates,
    seed: int,
) -> Transform:
    """Standardise over long and short contexts, and shrink the directions that cropping moves.

    Those carry a word's position, its capital and the length of its context, and not its meaning.
    """
    choose = random.Random(seed)
    order = choose.sample(range(len(uses)), len(uses))
    order.sort(key=lambda n: (word_states.frequencies.is_stop[n], word_states.counts[n] < 3))
    first_uses = [own[0] for own in uses.values()]
    chosen = [first_uses[n] for n in order[:_WORDS]]
    early = [crop(use, choose.choice([0, 0, 1]), choose.randint(2, 5)) for use in chosen]
    late = [crop(use, choose.randint(2, 5), choose.randint(0, 2)) for use in chosen]
    batch = fit.level_on(backbone).batch(early + late)
    short = backbone.reader.pooled(batch, fit.parameters.layers).cpu()
    weights = torch.cat([word_states.weights, torch.full((len(short),), 1 / len(short))])
    transform = standardiser(torch.cat([word_states.states, short]), weights)
    firsts = torch.from_numpy(np.cumsum(word_states.counts) - word_states.counts)
    whole, other = (normalize(transform(word_states.states[firsts + n]), dim=-1) for n in (0, 1))
    (a, b), own = normalize(transform(short), dim=-1).chunk(2), whole[order[:_WORDS]]
    differences = torch.cat([a - own, b - own, a - b]), whole - other
    candidates = dict(contrasts(*(scatter(d, torch.ones(len(d))) for d in differences)))
    return transform.rescaled(*candidates[_SHRINKAGE_AND_POWER])
