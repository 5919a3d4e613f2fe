"""The one pipeline, from hidden states and text to vectors and scores, at each level."""

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.pipeline.base import Pipeline
from hf_cosdisc.pipeline.sentence import SentencePipeline
from hf_cosdisc.pipeline.tokens import TokenPipeline
from hf_cosdisc.pipeline.word import WordPipeline

PIPELINES: dict[str, type[Pipeline]] = {
    "word": WordPipeline,
    "sentence": SentencePipeline,
    "tokens": TokenPipeline,
}


def pipeline_for(fit: Fit) -> Pipeline:
    return PIPELINES[fit.level](fit)
