"""The reranker's quality, against the model alone and its peers.

python -m evaluation.retrieval.benchmark [PART]...
"""

import random
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain

import numpy as np
import torch
from sentence_transformers import CrossEncoder

from evaluation import public_data as data
from evaluation.cached import remembered
from evaluation.reporting import chosen, show
from evaluation.retrieval.runs import (
    BM25_WEIGHTS,
    CONTEXTUAL_BALANCES,
    WORD_BALANCES,
    Run,
    reranker_for,
    runs,
)
from hf_cosdisc.fits.card import bracket, points
from hf_cosdisc.retrieval.setup import BALANCE, CONTEXTUAL_BALANCE

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# SciFact is for comparing with published figures, and LIMIT is synthetic.
NEVER_CHOSEN_ON = {"SciFact", "LIMIT"}
# A user has one collection, so in choosing, a loss on one counts more than a gain on another.
LOSS_FACTOR = 3
# The cross-encoder is slow, so it gets a sample of each collection's queries.
SAMPLED_QUERIES = {
    "Cranfield": 25,
    "Medline": 15,
    "XQuAD en": 100,
    "SciFact": 30,
    "WikiQA": 100,
    "COVID-FAQ en": 80,
    "CoSQA": 50,
    "LIMIT": 10,
}


def best(settings: Sequence, results: Callable[[Run], dict], without: str = ""):
    """The setting that gains most over the families of collections, but for `without`."""
    families = {run.family for run in runs()} - NEVER_CHOSEN_ON - {without}

    def worth(run: Run, setting) -> float:
        change = (results(run)[setting] - run.alone).mean()
        return change if change > 0 else LOSS_FACTOR * change

    def total(setting) -> float:
        by_family = ([run for run in runs() if run.family == family] for family in families)
        return sum(np.mean([worth(run, setting) for run in family]) for family in by_family)

    return max(settings, key=total)


@cache
def _choices(without: str) -> tuple:
    """The best balance without contextual matching, the best with it, and BM25's best weight."""
    return (
        best(WORD_BALANCES, lambda run: run.reranked, without),
        best(CONTEXTUAL_BALANCES, lambda run: run.reranked, without),
        best(BM25_WEIGHTS, lambda run: run.hybrids, without),
    )


def choice() -> None:
    families = [f for f in dict.fromkeys(run.family for run in runs()) if f not in NEVER_CHOSEN_ON]
    choices = {f"without {family}": _choices(family) for family in families}
    choices |= {"on all": _choices(""), "**shipped**": (BALANCE, CONTEXTUAL_BALANCE, "")}
    rows = [["best", "default", "`contextual=True`", "BM25"]]
    for name, (*balances, hybrid) in choices.items():
        rows.append([name, *(", ".join(f"{n:g}" for n in each) for each in balances), hybrid])
    show("reranking-choice", rows)


def gain(gains: Sequence[np.ndarray]) -> str:
    """The mean over collections, with an interval from resampling each one's queries."""
    generator = np.random.default_rng(0)
    draws = np.mean([generator.choice(each, (2000, len(each))).mean(1) for each in gains], 0)
    interval = np.quantile(draws, [0.025, 0.975])
    return f"{points(np.mean([each.mean() for each in gains]), '+')} {bracket(interval, '+')}"


def _held_out(run: Run) -> list[np.ndarray]:
    """Each query's nDCG@10 under the default, contextual=True, contextual only, and the hybrid."""
    words, contextual, hybrid = _choices(run.family)
    return [run.reranked[words], run.reranked[contextual], run.contextual_only, run.hybrids[hybrid]]


def quality() -> None:
    systems = ["Reranker", "`contextual=True`", "contextual only", "BM25 hybrid"]
    rows = [["model", "collection", "alone", *systems, "as shipped"]]
    summary = [["model", "over", "alone", *systems, "− contextual only", "− hybrid", "worst"]]
    for name in dict.fromkeys(run.name for run in runs()):
        model = data.short(name)
        gains = {
            run: [ndcg - run.alone for ndcg in _held_out(run)] for run in runs() if run.name == name
        }
        for run, columns in gains.items():
            shipped = points((run.reranked[BALANCE] - run.alone).mean(), "+")
            cells = [points(run.alone.mean()), *(gain([column]) for column in columns), shipped]
            rows.append([model, run.collection.name, *cells])
        natural = [run for run in gains if run.family != "LIMIT"]
        for over, group in (f"{len(natural)} natural", natural), ("and LIMIT", list(gains)):
            ours, _, contextual, hybrid = columns = list(zip(*map(gains.get, group), strict=True))
            means = [points(np.mean([each.mean() for each in column]), "+") for column in columns]
            leads = [gain(list(map(np.subtract, ours, peer))) for peer in (contextual, hybrid)]
            alone = points(np.mean([run.alone.mean() for run in group]))
            worst = points(min(each.mean() for each in ours), "+")
            summary.append([model, over, alone, *means, *leads, worst])
    show("reranking-means", summary)
    show("reranking", rows)


def sampled_pairs(run: Run, count: int) -> tuple[list[int], list[list[tuple[str, str]]]]:
    """A seeded sample of the queries' numbers, and each one's pairs with its candidates."""
    queries, texts = list(run.collection.queries.values()), list(run.collection.corpus.values())
    sample = random.Random(0).sample(range(len(queries)), count)
    return sample, [[(queries[n], texts[number]) for number in run.candidates[n]] for n in sample]


def cross_encoder_scores(run: Run) -> np.ndarray:
    """(sampled queries, candidates). They are float32 logits, since bfloat16 ones would tie."""
    count = SAMPLED_QUERIES[run.collection.name]

    def compute() -> dict[str, np.ndarray]:
        peer = CrossEncoder(CROSS_ENCODER, model_kwargs={"dtype": "bfloat16"})
        head = peer.model.classifier.float()
        head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        pairs = list(chain(*sampled_pairs(run, count)[1]))
        scores = peer.predict(pairs, batch_size=8, activation_fn=torch.nn.Identity())
        return {"scores": scores.reshape(count, -1)}

    return remembered((CROSS_ENCODER, run.name, run.collection.name, count), compute)["scores"]


def cross_encoder() -> None:
    """Also checks that the Reranker itself gives the scores that the other tables rest on."""
    reranker, gains = reranker_for(data.MINILM), []
    rows = [["MiniLM's candidates", "alone", "Reranker", "cross-encoder", "Reranker − it"]]
    for run in runs():
        if run.name != data.MINILM:
            continue
        sample, pairs = sampled_pairs(run, SAMPLED_QUERIES[run.collection.name])
        # The tables' cosines are from bfloat16, and the weights as shipped are rounded.
        expected = run.scores(BALANCE)[sample[0]]
        np.testing.assert_allclose(reranker.predict(pairs[0]), expected, atol=0.02)
        ours, theirs = _held_out(run)[0][sample], run.ndcg(cross_encoder_scores(run), sample)
        means = (points(ndcg.mean()) for ndcg in (run.alone[sample], ours, theirs))
        rows.append(
            [f"{run.collection.name}, {len(sample)} queries", *means, gain([ours - theirs])]
        )
        gains += [ours - theirs] * (run.family != "LIMIT")
    show("cross-encoder", [*rows, ["**mean** without LIMIT", "", "", "", gain(gains)]])


if __name__ == "__main__":
    chosen({"choice": choice, "quality": quality, "cross-encoder": cross_encoder})
