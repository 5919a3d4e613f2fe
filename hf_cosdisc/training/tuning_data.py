"""Which words are held out, and what each step of tuning reads."""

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
_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.12, 30, 1600
# Characters on each side of a target. Less context costs less, and teaches about as much.
_CONTEXT = (25, 80)
_SORTED_TOGETHER = 12


@dataclass(frozen=True)
class PairLesson:
    """The first uses and then the second, with labels from 0 to 1."""

    uses: list[Use]
    shares: list[float]


@dataclass(frozen=True)
class SenseLesson:
    """Tagged uses with their senses' numbers. Those of one text share a forward pass."""

    uses: list[Use]
    senses: list[int]


Lesson = PairLesson | SenseLesson


@dataclass(frozen=True)
class TrainingSplit:
    """`words` has the number of each sense's word. `held_out` are pairs of words in no lesson."""

    lessons: list[Lesson]
    words: list[int]
    held_out: list[LabelledPairs]
    held_out_weights: list[float]


def course(
    sets: Sequence[TrainingData], passes: Sequence[float], batch_size: int, seed: int
) -> TrainingSplit:
    """Sense-tagged text gives held-out pairs only where no set has pairs of its own."""
    choose, weighted = random.Random(seed), list(zip(map(_by_lemma, sets), passes, strict=True))
    judges = [(own, n) for own, n in weighted if isinstance(own, LabelledPairs)]
    judges = judges or [(own.pairs(seed), n) for own, n in weighted if isinstance(own, TaggedUses)]
    aside = _held_out_words([word for own, _ in judges for word in own.groups], choose)
    held_out = [(own.subset([word in aside for word in own.groups]), n) for own, n in judges]
    held_out = [(own, n) for own, n in held_out if len(set(own.labels)) > 1]
    if sum(len(own) for own, _ in held_out) < _FEWEST_HELD_OUT:
        raise InputError("The words that were held out have labels of one kind. Give more pairs.")
    lessons: list[Lesson] = []
    words: list[int] = []
    for own, count in weighted:
        kept = [word not in aside for word in own.groups]
        if isinstance(own, LabelledPairs):
            lessons += _of_pairs(own, kept, count, batch_size, choose)
        else:
            lessons += _of_senses(own.subset(kept), count, batch_size, choose, words)
    choose.shuffle(lessons)
    return TrainingSplit(lessons, words, [own for own, _ in held_out], [n for _, n in held_out])


def _by_lemma(data: TrainingData) -> TrainingData:
    """Where a set names no words, its groups are forms, and "banks" must go along with "bank"."""
    grouped = list(zip(data.groups, data.uses, strict=False))  # Of pairs, the first uses.
    if any(group != use.target.casefold() for group, use in grouped):
        return data
    return replace(data, groups=[word_key(use.target, use.language) for _, use in grouped])


def _held_out_words(groups: list[str], choose: random.Random) -> set[str]:
    sizes, aside, count = Counter(groups), set(), 0
    wanted = min(max(_FEWEST_HELD_OUT, _HELD_OUT_SHARE * len(groups)), _MOST_HELD_OUT)
    for word in choose.sample(sorted(sizes), len(sizes)):
        if count < wanted:
            aside.add(word)
            count += sizes[word]
    if len(groups) - count < _FEWEST_HELD_OUT:
        raise InputError(
            f"Tuning needs {2 * _FEWEST_HELD_OUT} pairs of several words, or tags enough to make "
            f"them, since it holds some words out. There are {len(groups)} of {len(sizes)} words. "
            "Give more, or calibrate a fit on pairs."
        )
    return aside


def _of_pairs(
    pairs: LabelledPairs, kept: list[bool], passes: float, size: int, choose: random.Random
) -> list[Lesson]:
    shares, drawn = pairs.scaled_labels.tolist(), []
    for row in _drawn([row for row, own in enumerate(kept) if own], passes, choose):
        first, second = (
            cropped(side[row], choose.randint(*_CONTEXT)) for side in (pairs.first, pairs.second)
        )
        drawn.append((first, second, shares[row]))
    return [
        PairLesson([drawn[n][side] for side in (0, 1) for n in own], [drawn[n][2] for n in own])
        for own in _batches([len(a.text) + len(b.text) for a, b, _ in drawn], size)
    ]


def _of_senses(
    tagged: TaggedUses, passes: float, size: int, choose: random.Random, words: list[int]
) -> list[Lesson]:
    """Adds the set's senses to `words`. A word with one sense has nothing to tell apart."""
    by_word: dict[str, dict[str, None]] = defaultdict(dict)
    for word, sense in zip(tagged.groups, tagged.senses, strict=True):
        by_word[word][sense] = None
    numbers = {}
    for word, senses in by_word.items():
        first = len(words)
        for sense in senses if len(senses) > 1 else ():
            numbers[word, sense] = len(words)
            words.append(first)
    by_text: dict[str, list[tuple[Use, int]]] = defaultdict(list)
    for use, *key in zip(tagged.uses, tagged.groups, tagged.senses, strict=True):
        if (number := numbers.get((key[0], key[1]))) is not None:
            by_text[use.text].append((use, number))
    # Part of a pass takes the texts with the most tags for their length.
    texts = sorted(by_text, key=lambda text: -len(by_text[text]) / (20 + len(text)))
    whole, rest = divmod(round(passes * len(texts)), max(1, len(texts)))
    texts = texts * whole + texts[:rest]
    choose.shuffle(texts)
    lessons: list[Lesson] = []
    for own in _batches(list(map(len, texts)), size):
        tags = [tag for n in own for tag in by_text[texts[n]]]
        lessons.append(SenseLesson([use for use, _ in tags], [sense for _, sense in tags]))
    return lessons


def _drawn(rows: list[int], passes: float, choose: random.Random) -> list[int]:
    shuffled = [row for _ in range(math.ceil(passes)) for row in choose.sample(rows, len(rows))]
    return shuffled[: math.ceil(passes * len(rows))]


def _batches(lengths: list[int], size: int) -> list[list[int]]:
    """Items' numbers, with those of similar length together, which saves padding."""
    batches, step = [], size * _SORTED_TOGETHER
    for start in range(0, len(lengths), step):
        near = sorted(range(start, min(start + step, len(lengths))), key=lengths.__getitem__)
        batches += [near[first : first + size] for first in range(0, len(near), size)]
    return batches


def cropped(use: Use, context: int) -> Use:
    """The use with about `context` characters on each side, cut between words."""
    text, first, last = use.text, use.spans[0][0], use.spans[-1][1]
    start = max(0, first - context)
    start = max(text.rfind(" ", 0, start) + 1, start - 20)
    end = min((text + " ").find(" ", min(len(text), last + context)), last + context + 20)
    return Use(text[start:end], tuple((a - start, b - start) for a, b in use.spans), use.language)
