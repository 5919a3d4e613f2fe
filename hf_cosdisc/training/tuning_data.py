"""The data for method `tuned`: which words are held out, and the batches of the rest."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.data.senses import TaggedUses
from hf_cosdisc.errors import InputError
from hf_cosdisc.inputs.lemmas import word_key
from hf_cosdisc.inputs.targets import Use

TrainingData = LabelledPairs | TaggedUses
_HELD_OUT_SHARE, _MIN_HELD_OUT, _MAX_HELD_OUT = 0.12, 30, 1600
# The range of characters kept on each side of a target. Less costs less, and teaches about as much.
_CONTEXT = (25, 80)
_BATCHES_SORTED_TOGETHER = 12


@dataclass(frozen=True)
class PairBatch:
    """The pairs' first uses and then their second, with labels from 0 to 1."""

    uses: list[Use]
    labels: list[float]


@dataclass(frozen=True)
class SenseBatch:
    """Tagged uses with their senses' numbers. Those of one text share a forward pass."""

    uses: list[Use]
    senses: list[int]


TuningBatch = PairBatch | SenseBatch


@dataclass(frozen=True)
class TrainingSplit:
    """`held_out` has pairs of words in no batch. `sense_words` numbers each sense's word."""

    batches: list[TuningBatch]
    sense_words: list[int]
    held_out: list[LabelledPairs]
    held_out_weights: list[float]


def training_split(
    sets: Sequence[TrainingData], epochs: Sequence[float], batch_size: int, seed: int
) -> TrainingSplit:
    """Hold some words out, and batch each set's other words for its number of `epochs`."""
    rng = random.Random(seed)
    weighted = list(zip(map(_grouped_by_lemma, sets), epochs, strict=True))
    pair_sets = [(data, n) for data, n in weighted if isinstance(data, LabelledPairs)]
    if not pair_sets:
        pair_sets = [(data.pairs(seed), n) for data, n in weighted if isinstance(data, TaggedUses)]
    held_out_words = _held_out_words([word for pairs, _ in pair_sets for word in pairs.groups], rng)

    held_out, held_out_weights = [], []
    for pairs, weight in pair_sets:
        subset = pairs.subset([word in held_out_words for word in pairs.groups])
        if len(set(subset.labels)) > 1:
            held_out.append(subset)
            held_out_weights.append(weight)
    if sum(map(len, held_out)) < _MIN_HELD_OUT:
        raise InputError("The words that were held out have labels of one kind. Give more pairs.")

    batches: list[TuningBatch] = []
    sense_words: list[int] = []
    for data, set_epochs in weighted:
        kept = [word not in held_out_words for word in data.groups]
        if isinstance(data, LabelledPairs):
            batches += _pair_batches(data, kept, set_epochs, batch_size, rng)
        else:
            batches += _sense_batches(data.subset(kept), set_epochs, batch_size, rng, sense_words)
    rng.shuffle(batches)
    return TrainingSplit(batches, sense_words, held_out, held_out_weights)


def _grouped_by_lemma(data: TrainingData) -> TrainingData:
    """Where a set names no words, its groups are forms, and "banks" must go along with "bank"."""
    uses = data.uses[: len(data.groups)]  # Of pairs, the first uses.
    if any(group != use.target.casefold() for group, use in zip(data.groups, uses, strict=True)):
        return data
    return replace(data, groups=[word_key(use.target, use.language) for use in uses])


def _held_out_words(groups: list[str], rng: random.Random) -> set[str]:
    sizes, words, pairs = Counter(groups), set(), 0
    wanted = min(max(_MIN_HELD_OUT, _HELD_OUT_SHARE * len(groups)), _MAX_HELD_OUT)
    for word in rng.sample(sorted(sizes), len(sizes)):
        if pairs < wanted:
            words.add(word)
            pairs += sizes[word]
    if len(groups) - pairs < _MIN_HELD_OUT:
        raise InputError(
            f"Tuning needs {2 * _MIN_HELD_OUT} pairs of several words, or tags enough to make "
            f"them, since it holds some words out. There are {len(groups)} of {len(sizes)} words. "
            "Give more, or calibrate a fit on pairs."
        )
    return words


def _pair_batches(
    pairs: LabelledPairs, kept: list[bool], epochs: float, size: int, rng: random.Random
) -> list[TuningBatch]:
    rows = [row for row, is_kept in enumerate(kept) if is_kept]
    shuffled = [row for _ in range(math.ceil(epochs)) for row in rng.sample(rows, len(rows))]
    labels, drawn = pairs.scaled_labels.tolist(), []
    for row in shuffled[: math.ceil(epochs * len(rows))]:
        first = cropped(pairs.first[row], rng.randint(*_CONTEXT))
        second = cropped(pairs.second[row], rng.randint(*_CONTEXT))
        drawn.append((first, second, labels[row]))
    batches: list[TuningBatch] = []
    for numbers in _by_length([len(a.text) + len(b.text) for a, b, _ in drawn], size):
        firsts, seconds, batch_labels = zip(*(drawn[n] for n in numbers), strict=True)
        batches.append(PairBatch([*firsts, *seconds], list(batch_labels)))
    return batches


def _sense_batches(
    tagged: TaggedUses, epochs: float, size: int, rng: random.Random, sense_words: list[int]
) -> list[TuningBatch]:
    """Also numbers the set's senses, by appending the word of each to `sense_words`."""
    tags = list(zip(tagged.groups, tagged.senses, strict=True))
    senses_of: dict[str, list[str]] = defaultdict(list)
    for word, sense in dict.fromkeys(tags):
        senses_of[word].append(sense)
    numbers = {}
    for word, senses in senses_of.items():
        if len(senses) > 1:  # A word with one sense has nothing to tell apart.
            start = len(sense_words)
            numbers.update({(word, sense): start + n for n, sense in enumerate(senses)})
            sense_words += [start] * len(senses)
    by_text: dict[str, list[tuple[Use, int]]] = defaultdict(list)
    for use, tag in zip(tagged.uses, tags, strict=True):
        if tag in numbers:
            by_text[use.text].append((use, numbers[tag]))

    # Part of an epoch takes the texts with the most tags for their length.
    texts = sorted(by_text, key=lambda text: -len(by_text[text]) / (20 + len(text)))
    whole_epochs, rest = divmod(round(epochs * len(texts)), max(1, len(texts)))
    texts = texts * whole_epochs + texts[:rest]
    rng.shuffle(texts)
    batches: list[TuningBatch] = []
    for rows in _by_length(list(map(len, texts)), size):
        items = [item for row in rows for item in by_text[texts[row]]]
        batches.append(SenseBatch([use for use, _ in items], [sense for _, sense in items]))
    return batches


def _by_length(lengths: list[int], size: int) -> list[list[int]]:
    """Batches of items' numbers, with those of similar length together, which saves padding."""
    batches, step = [], size * _BATCHES_SORTED_TOGETHER
    for start in range(0, len(lengths), step):
        nearby = sorted(range(start, min(start + step, len(lengths))), key=lengths.__getitem__)
        batches += [nearby[first : first + size] for first in range(0, len(nearby), size)]
    return batches


def cropped(use: Use, context: int) -> Use:
    """The use with about `context` characters on each side, cut at a space if one is near."""
    text = use.text
    start = max(0, use.spans[0][0] - context)
    start = max(text.rfind(" ", 0, start) + 1, start - 20)
    end = use.spans[-1][1] + context
    end = min((text + " ").find(" ", min(len(text), end)), end + 20)
    return Use(text[start:end], tuple((a - start, b - start) for a, b in use.spans), use.language)
