"""How good a ranking is, where a document is relevant or not."""

import numpy as np

from hf_cosdisc.formula.statistics import Array

CUT_OFF = 10


def ranking_measures(hits: Array, relevant: Array) -> dict[str, Array]:
    """nDCG, MRR and recall of each query's first ten.

    `hits` is (queries, ranks): whether each document is relevant. `relevant` is how many are.
    """
    discounts = 1 / np.log2(np.arange(CUT_OFF) + 2)
    first = hits[:, :CUT_OFF]
    ideal = discounts.cumsum()[np.minimum(relevant, CUT_OFF) - 1]
    return {
        "ndcg@10": first @ discounts[: first.shape[1]] / ideal,
        "mrr@10": first.any(1) / (first.argmax(1) + 1),
        "recall@10": first.sum(1) / relevant,
    }
