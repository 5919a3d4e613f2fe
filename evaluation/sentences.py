"""Level `sentence` against the unmodified models: python -m evaluation.sentences [PART]..."""

import numpy as np
import torch
from sentence_transformers import SentenceTransformer, util

from evaluation import public_data as data
from evaluation.reporting import chosen, difference, show, weighted_mean
from evaluation.retrieval import collections as retrieval_data
from hf_cosdisc import CosDisc, attach
from hf_cosdisc.fits.card import points
from hf_cosdisc.fits.pipeline import compare_vectors
from hf_cosdisc.fits.unlabelled import TokenStates
from hf_cosdisc.formula.statistics import spearman
from hf_cosdisc.inputs.batch import for_alpha


def sts_scores(model: CosDisc, prompt: str = "", language: str = "en") -> np.ndarray:
    """On STS-B dev. The pieces' states are cached, so one pass serves every fit of a model."""
    pairs, backbone = data.stsb("dev", language).to_dict(), model.backbone.distributed(cache=True)
    fit = model.fit.with_prompt(backbone, prompt, None)
    texts = TokenStates.read(
        backbone, fit, model.preprocessor.parse(pairs["sentence1"] + pairs["sentence2"], language)
    )
    frequencies = texts.tokenized.batch.frequencies
    vectors = model.head(texts.pooled(fit.parameters.weighting), *for_alpha(frequencies))
    return compare_vectors(vectors, frequencies).score


def sts_cells(model: CosDisc, prompt: str = "", language: str = "en") -> list[str]:
    """STS-B dev Spearman for the plain model and the fit, and their difference."""
    labels, plain = np.array(data.stsb("dev")["label"]), CosDisc.plain(model, level="sentence")
    before, after = (sts_scores(system, prompt, language) for system in (plain, model))
    gain = difference(lambda scores, weights: spearman(scores, labels, weights), after, before)
    return [points(spearman(before, labels)), points(spearman(after, labels)), gain]


def sts() -> None:
    rows = [["STS-B dev, Spearman", "method", "unmodified", "fit", "difference"]]
    for name in data.SENTENCE_MODELS:
        for method in ("calibrated", "paper"):
            model = CosDisc.from_pretrained(name, level="sentence", method=method)
            rows.append([data.short(name), method, *sts_cells(model)])
    show("sts", rows)


def cranfield() -> None:
    collection = retrieval_data.cranfield()
    queries, documents = list(collection.queries.values()), list(collection.corpus.values())
    rows = [["Cranfield, nDCG@10", "unmodified", "attached", "difference"]]
    for name in (data.MINILM, data.MPNET):
        original = SentenceTransformer(name)
        # One forward pass serves both: the original's own pooling runs on the same states.
        outputs = attach(original).encode(queries + documents, output_value=None, batch_size=4)
        inputs = (
            {key: row[key][None] for key in ("token_embeddings", "attention_mask")}
            for row in outputs
        )
        plain = torch.cat([original[1](features)["sentence_embedding"] for features in inputs])
        fitted = torch.stack([row["sentence_embedding"] for row in outputs])
        before, after = (
            collection.ndcg(util.cos_sim(v[: len(queries)], v[len(queries) :]).topk(10)[1].numpy())
            for v in (plain, fitted)
        )
        gain = difference(weighted_mean, after, before)
        rows.append([data.short(name), points(before.mean()), points(after.mean()), gain])
    show("cranfield", rows)


if __name__ == "__main__":
    chosen({"sts": sts, "cranfield": cranfield})
