"""The reranker as a LangChain document compressor. It needs the extra `langchain`."""

import asyncio
from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.vectorstores import VectorStore

from hf_cosdisc.retrieval.reranker import StoreModel, StoreReranker


class CosDiscRerank(BaseDocumentCompressor):
    """Keeps the best `top_n` documents, of those that score at least `min_score`.

    The store's score is read from `metadata["score"]`, if it is there. The documents that come
    back are copies, with the new score in `metadata["relevance_score"]`.
    """

    _ranker: StoreReranker

    def __init__(
        self, model: StoreModel, top_n: int | None = 5, min_score: float | None = None
    ) -> None:
        super().__init__()
        self._ranker = StoreReranker(model, top_n, min_score)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        hits = [(document, document.metadata.get("score")) for document in documents]
        return _reranked(self._ranker, query, hits)

    def as_retriever(
        self, store: VectorStore, k: int = 50, search_kwargs: dict[str, Any] | None = None
    ) -> BaseRetriever:
        """Reranks the store's best `k` by their scores, which `store.as_retriever()` would drop.

        `search_kwargs`, such as a filter, go to the store's `similarity_search_with_score`.
        """
        ranker = StoreReranker(self._ranker.reranker, self._ranker.top_n, self._ranker.min_score)
        search_kwargs = {"k": k} | (search_kwargs or {})
        return RerankingRetriever(store=store, ranker=ranker, search_kwargs=search_kwargs)


class RerankingRetriever(BaseRetriever):
    store: VectorStore
    ranker: StoreReranker
    search_kwargs: dict[str, Any]

    def _get_relevant_documents(self, query: str, *, run_manager: Any, **search: Any) -> Any:
        hits = self.store.similarity_search_with_score(query, **self.search_kwargs | search)
        return _reranked(self.ranker, query, hits)

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, **search: Any) -> Any:
        hits = await self.store.asimilarity_search_with_score(query, **self.search_kwargs | search)
        return await asyncio.to_thread(_reranked, self.ranker, query, hits)


def _reranked(
    ranker: StoreReranker, query: str, hits: list[tuple[Document, Any]]
) -> list[Document]:
    texts, reranked = [document.page_content for document, _ in hits], []
    for hit in ranker.rank(query, texts, [score for _, score in hits]):
        document = hits[hit["corpus_id"]][0]
        metadata = document.metadata | {"relevance_score": hit["score"]}
        reranked.append(document.model_copy(update={"metadata": metadata}))
    return reranked
