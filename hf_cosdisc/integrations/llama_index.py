"""The reranker as a LlamaIndex node postprocessor. It needs the extra `llama-index`."""

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle

from hf_cosdisc.errors import InputError
from hf_cosdisc.retrieval.reranker import StoreModel, StoreReranker


class CosDiscRerank(BaseNodePostprocessor):
    """Keeps the best `top_n` nodes, of those that score at least `min_score`."""

    _ranker: StoreReranker

    def __init__(
        self, model: StoreModel, top_n: int | None = 5, min_score: float | None = None
    ) -> None:
        super().__init__()
        self._ranker = StoreReranker(model, top_n, min_score)

    @classmethod
    def class_name(cls) -> str:
        return "CosDiscRerank"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("Reranking needs the query. Give query_str or query_bundle.")
        # The text that the index embedded, which has some of the node's metadata in it.
        texts = [node.get_content(MetadataMode.EMBED) for node in nodes]
        hits = self._ranker.rank(query_bundle.query_str, texts, [node.score for node in nodes])
        return [
            NodeWithScore(node=nodes[hit["corpus_id"]].node, score=hit["score"]) for hit in hits
        ]
