"""Speed where the model costs next to nothing, as on a GPU: python -m evaluation.speed.overhead"""

import re
import tempfile
from dataclasses import replace
from functools import partial

import bert_score
import evaluate
import torch
import transformers
from sentence_transformers import SentenceTransformer

from evaluation import public_data as data
from evaluation.reporting import show
from evaluation.speed.timing import RATIO_HEADER, hardware, ratio_row
from hf_cosdisc import METRIC_PATH, CosDisc, attach
from hf_cosdisc.fits.catalog import shipped_by_name
from hf_cosdisc.fits.format import read_fit
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.inputs.levels import LevelName

WIDTH, BATCH_SIZE, SENTENCES, ROUNDS = 16, 256, 10_000, 5


def save_near_free_model(folder: str) -> None:
    """One layer of width 16, with BERT's tokenizer."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_attention_heads": 1}
    transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(
        folder
    )
    transformers.AutoTokenizer.from_pretrained(data.BERT).save_pretrained(folder)


def with_every_step(folder: str, level: LevelName) -> CosDisc:
    """The model with the weights and α of BERT's shipped fit, and a transform of its own width."""
    plain = CosDisc.plain(folder, level=level)
    shipped = read_fit(shipped_by_name(data.BERT) / "cosdisc" / f"{level}-calibrated")[0]
    transform = Transform(torch.zeros(1, WIDTH), torch.ones(1, WIDTH))
    transform = transform.rescaled(torch.eye(WIDTH), torch.full((WIDTH,), 0.9))
    fit = replace(shipped, base_model=plain.fit.base_model, transform=transform)
    return CosDisc(plain.backbone, fit.with_parameters(layers=(1,)))


def main() -> None:
    lines = data.wikipedia().read_text("utf-8").splitlines()
    target = re.compile(r"(?<= )([a-z]{4,})(?= )")
    texts = list(filter(target.search, lines))[:SENTENCES]
    marked = [target.sub(r"<t>\1</t>", text, count=1) for text in texts]
    predictions, references = texts[::2], texts[1::2]
    with tempfile.TemporaryDirectory() as folder:
        save_near_free_model(folder)
        original, peer = SentenceTransformer(folder), bert_score.BERTScorer(folder, num_layers=1)
        words = with_every_step(folder, "word")
        attached = attach(original, with_every_step(folder, "sentence"))
        metric = evaluate.load(
            METRIC_PATH, model=with_every_step(folder, "tokens"), batch_size=BATCH_SIZE
        )
    unmodified = partial(original.encode, texts, batch_size=BATCH_SIZE)
    comparisons = [
        (
            "word vectors",
            "`SentenceTransformer.encode`",
            partial(words.encode, marked, batch_size=BATCH_SIZE),
            unmodified,
        ),
        (
            "attached",
            "unmodified",
            partial(attached.encode, texts, batch_size=BATCH_SIZE),
            unmodified,
        ),
        (
            "the metric",
            "bert-score",
            partial(metric.compute, predictions=predictions, references=references),
            partial(peer.score, predictions, references, batch_size=BATCH_SIZE),
        ),
    ]
    rows = [ratio_row(*comparison, ROUNDS) for comparison in comparisons]
    show("overhead", [RATIO_HEADER, *rows], f"{len(texts):,} sentences. Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
