"""Level `tokens` against bert-score on WMT17: python -m evaluation.translation"""

from functools import partial

import bert_score
import numpy as np
import torch

from evaluation import public_data as data
from evaluation.reporting import difference, show
from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.artifact.summary import points
from hf_cosdisc.encoding.kernels import quick_linear_layers
from hf_cosdisc.formula.statistics import pearson

# bert-score's own choice for this model.
BERT_SCORE_LAYER = 9


def peer_scores(predictions: list[str], references: list[str], idf: bool) -> np.ndarray:
    options = {"idf": idf, "idf_sents": references if idf else None, "nthreads": 0}
    peer = bert_score.BERTScorer(data.BERT, BERT_SCORE_LAYER, **options)
    with quick_linear_layers(torch.device(peer.device), 768):  # The same arithmetic, sooner.
        return peer.score(predictions, references, batch_size=24)[2].numpy()


def pearsons(labels, sizes: list[int], scores, weights) -> list[float]:
    """Pearson's r for each language pair. Their rows follow one another, so many of each."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return [pearson(scores, labels, weights * (owners == n)) for n in range(len(sizes))]


def mean_pearson(labels, sizes: list[int], scores, weights) -> float:
    return float(np.mean(pearsons(labels, sizes, scores, weights)))


def main() -> None:
    sets = {language: data.wmt17(language) for language in data.WMT_LANGUAGES}
    base, found = CosDisc.plain(data.BERT, level="tokens"), []
    for language, pairs in sets.items():
        predictions, references = list(pairs["sentence1"]), list(pairs["sentence2"])
        others = [own for other, own in sets.items() if other != language]
        model = DiscountTrainer(base, others, level="tokens").train()
        ours = model.compare(predictions, references)
        without_idf, with_idf = (peer_scores(predictions, references, idf) for idf in (False, True))
        found.append([without_idf, with_idf, ours.cosine, ours.score, np.array(pairs["label"])])
    *scores, labels = np.concatenate(found, 1)
    sizes, ones = [len(pairs) for pairs in sets.values()], np.ones(len(labels))
    each, mean = partial(pearsons, labels, sizes), partial(mean_pearson, labels, sizes)
    names = ["bert-score", "bert-score, idf", "cosdisc, no α", "cosdisc"]
    rows = [["WMT17, Pearson", *(f"{x}-en" for x in sets), "mean", "cosdisc − this"]]
    for name, own in zip(names, scores, strict=True):
        gain = difference(mean, scores[-1], own) if name != "cosdisc" else ""
        rows.append([name, *map(points, each(own, ones)), points(mean(own, ones)), gain])
    show("wmt", rows)


if __name__ == "__main__":
    main()
