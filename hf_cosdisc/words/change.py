"""Ranking words by how much their meaning differs between two corpora."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from torch import Tensor

from hf_cosdisc.data.sampling import passages, word_uses
from hf_cosdisc.errors import InputError, as_list
from hf_cosdisc.formula.statistics import spearman
from hf_cosdisc.frequency.corpus import Corpus, rereadable, texts
from hf_cosdisc.frequency.table import FrequencyTable
from hf_cosdisc.frequency.words import spelling
from hf_cosdisc.model import CosDisc


@dataclass(frozen=True)
class ChangeRanking:
    """`ranking` has (word, between − within similarity), the most changed and lowest first.

    `frequency_correlation` is Spearman's, of that score with log frequency. `skipped` lists the
    words with too few uses in either corpus.
    """

    ranking: list[tuple[str, float]]
    frequency_correlation: float
    skipped: list[str]


def rank_change(
    model: CosDisc,
    before: Corpus,
    after: Corpus,
    words: Sequence[str],
    *,
    uses: int = 20,
    seed: int = 0,
) -> ChangeRanking:
    """Compare `uses` uses of each word from each corpus, under one table counted from both.

    Args:
        model: A CosDisc at level "word".
        before, after: The two corpora.
        words: The words to rank.
        uses, seed: How many uses of a word to sample from each corpus, and the sample's seed.

    Example:
        >>> rank_change(model, Path("1990s"), Path("2020s"), ["mouse"]).ranking  # doctest: +SKIP
    """
    if not model.batcher.has_targets or uses < 2:
        raise InputError('Ranking change needs a model at level "word", and uses of 2 or more.')
    language, corpora = model.fit.lexicon.language, [rereadable(before), rereadable(after)]
    table = FrequencyTable.from_corpus(chain(*map(texts, corpora)), language, min_count=1)
    model = CosDisc(model.backbone, model.fit.with_frequencies(table))
    wanted = {spelling(word, language): word for word in as_list(words)}
    samples = [word_uses(passages(corpus), language, uses, seed, wanted) for corpus in corpora]
    kept = [key for key in wanted if all(len(own.get(key, ())) == uses for own in samples)]
    scores = np.zeros(len(kept))
    for first in range(0, len(kept), 100):
        part = [use for key in kept[first : first + 100] for own in samples for use in own[key]]
        vectors = model.encode(part, convert_to_tensor=True).cpu().unflatten(0, (-1, 2, uses))
        scores[first : first + 100] = _between_less_within(vectors).numpy()
    frequency = np.array([table.look_up(key)[0] for key in kept])
    return ChangeRanking(
        [(wanted[kept[n]], float(scores[n])) for n in np.argsort(scores, kind="stable")],
        spearman(scores, frequency) if kept else 0.0,
        [word for key, word in wanted.items() if key not in kept],
    )


def _between_less_within(vectors: Tensor) -> Tensor:
    """From (words, 2, uses, width). A use is never compared with itself."""
    uses, sums = vectors.shape[2], vectors.sum(2)
    within = (sums.square().sum(-1) - vectors.square().sum((-1, -2))) / (uses * (uses - 1))
    return (sums[:, 0] * sums[:, 1]).sum(-1) / uses**2 - within.mean(-1)
