"""The LangChain and LlamaIndex adapters, against the real libraries and their local stores."""

import asyncio
import pickle
import socket

import faiss
import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from hf_cosdisc import InputError, Reranker
from hf_cosdisc.retrieval.reranker import StoreReranker
from tests.retrieval.conftest import encoded  # noqa: F401
from tests.support import tiny

TEXTS = list(dict.fromkeys(tiny.sentences(40)))
FIRST, QUERY = (" ".join(text.split()[:4]) for text in TEXTS[:2])


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """LangChain sends traces if the environment asks for them."""
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    connections = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: connections.append(address) or [])
    yield
    assert not connections


@pytest.fixture(scope="module")
def encoder(base):
    return SentenceTransformer(base, device="cpu")


@pytest.fixture
def reranker(encoder, table):
    """It has no cache, so that a test sees each text that needs the model."""
    return Reranker(encoder, frequencies=table, cache_megabytes=0)


def cosines(encoder, query, texts=TEXTS):
    return encoder.similarity(encoder.encode([query]), encoder.encode(texts))[0].numpy()


def assert_reranked(results, reranker, texts=TEXTS):
    """`results` has texts and scores. They must be the best 5 of the model's best 20."""
    best = np.argsort(-cosines(reranker.retriever.encoder, QUERY, texts))[:20]
    expected = reranker.rank(QUERY, [texts[n] for n in best], 5, return_documents=True)
    assert [text for text, _ in results] == [hit["text"] for hit in expected]
    scores = [hit["score"] for hit in expected]
    assert [score for _, score in results] == pytest.approx(scores, abs=1e-4)


def search_faiss(encoder, query, metric, as_score):
    index = faiss.IndexFlat(32, metric)
    index.add(encoder.encode(TEXTS, normalize_embeddings=True))
    scores, numbers = index.search(encoder.encode([query], normalize_embeddings=True), 20)
    return query, [TEXTS[number] for number in numbers[0]], list(as_score(scores[0]))


def ranked(ranker, query, texts, scores):
    return [(texts[hit["corpus_id"]], hit["score"]) for hit in ranker.rank(query, texts, scores)]


DOT, L2 = faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2
KINDS = {
    "cosine": (DOT, lambda cosine: cosine),
    "negated": (DOT, lambda cosine: -cosine),
    "from 0 to 1": (DOT, lambda cosine: (1 + cosine) / 2),
    "cosine distance": (DOT, lambda cosine: 1 - cosine),
    "exp of cosine distance": (DOT, lambda cosine: np.exp(cosine - 1)),
    "squared distance": (L2, lambda squared: squared),
    "distance": (L2, np.sqrt),
    "exp of squared distance": (L2, lambda squared: np.exp(-squared)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_score_spares_the_model(kind, encoder, reranker, encoded, caplog):  # noqa: F811
    first, second = (search_faiss(encoder, query, *KINDS[kind]) for query in (FIRST, QUERY))
    ranker = StoreReranker(reranker, 5, None)
    ranker.rank(first[0], first[1][:1], first[2][:1])  # One hit must not settle the kind.
    ranker.rank(*first)
    encoded.clear()
    results = ranked(ranker, *second)
    assert not encoded and not caplog.text
    assert_reranked(results, reranker)


def test_fused_ranks_are_not_taken_for_similarities(encoder, reranker, caplog):
    ranker = StoreReranker(reranker, 5, None)
    for query in FIRST, QUERY:
        results = ranked(ranker, *search_faiss(encoder, query, DOT, lambda _: 1 / np.r_[61:81]))
    assert caplog.text.count("will encode every candidate") == 1
    assert_reranked(results, reranker)


@pytest.mark.parametrize("kinds", [("cosine", "squared distance"), ("squared distance", "cosine")])
def test_a_second_store_is_not_ranked_backwards(kinds, encoder, reranker):
    ranker = StoreReranker(reranker, 5, None)
    ranker.rank(*search_faiss(encoder, FIRST, *KINDS[kinds[0]]))
    assert_reranked(ranked(ranker, *search_faiss(encoder, QUERY, *KINDS[kinds[1]])), reranker)


@pytest.mark.parametrize(
    "scores", [1 / np.r_[61:81], np.linspace(12, 3, 20)], ids=["fused", "BM25"]
)
def test_another_retrievers_scores_are_noticed(scores, encoder, reranker):
    ranker = StoreReranker(reranker, 5, None)
    ranker.rank(*search_faiss(encoder, FIRST, *KINDS["cosine"]))
    assert_reranked(ranked(ranker, *search_faiss(encoder, QUERY, DOT, lambda _: scores)), reranker)


def test_odd_hits(reranker):
    ranker = StoreReranker(reranker, None, None)
    assert ranker.rank(QUERY, [], []) == []
    expected = reranker.rank(QUERY, ["", *TEXTS[:2]])
    for scores in [0.9, None, 0.1], ["high"] * 3, [1.0] * 3, [0.9, float("nan"), 0.1]:
        assert ranker.rank(QUERY, ["", *TEXTS[:2]], scores) == expected
    with pytest.raises(InputError, match="top_n"):
        StoreReranker(reranker, 0, None)


@pytest.fixture
def store(encoder):
    vectorstores = pytest.importorskip("langchain_core.vectorstores")
    from langchain_core.embeddings import Embeddings

    class Encoder(Embeddings):
        def embed_documents(self, texts):
            return encoder.encode(texts).tolist()

        def embed_query(self, text):
            return encoder.encode([text])[0].tolist()

    metadata = [{"number": number} for number in range(len(TEXTS))]
    return vectorstores.InMemoryVectorStore.from_texts(TEXTS, Encoder(), metadata)


def of_documents(documents):
    return [(document.page_content, document.metadata["relevance_score"]) for document in documents]


def test_langchains_compression_retriever(store, reranker):
    retrievers = pytest.importorskip("langchain_classic.retrievers")
    from hf_cosdisc.integrations.langchain import CosDiscRerank

    retriever = retrievers.ContextualCompressionRetriever(
        base_compressor=CosDiscRerank(reranker),
        base_retriever=store.as_retriever(search_kwargs={"k": 20}),
    )
    documents = retriever.invoke(QUERY)
    assert_reranked(of_documents(documents), reranker)
    assert asyncio.run(retriever.ainvoke(QUERY)) == documents
    for document in documents:
        assert store.store[document.id]["metadata"] == {
            "number": TEXTS.index(document.page_content)
        }
        assert document.metadata["number"] == TEXTS.index(document.page_content)


def test_langchain_with_the_stores_scores(store, reranker, encoded):  # noqa: F811
    from hf_cosdisc.integrations.langchain import CosDiscRerank

    retriever = CosDiscRerank(reranker).as_retriever(store, k=20)
    retriever.invoke(FIRST)
    encoded.clear()
    documents = retriever.invoke(QUERY)
    assert encoded == [QUERY]  # By the store.
    assert_reranked(of_documents(documents), reranker)
    assert asyncio.run(retriever.ainvoke(QUERY)) == retriever.batch([QUERY] * 2)[1] == documents
    only = {"filter": lambda document: document.metadata["number"] == 7}
    assert [document.page_content for document in retriever.invoke(QUERY, **only)] == [TEXTS[7]]
    assert len(asyncio.run(retriever.ainvoke(QUERY, **only))) == 1
    assert len(CosDiscRerank(reranker).as_retriever(store, search_kwargs=only).invoke(QUERY)) == 1
    third_best = documents[2].metadata["relevance_score"]
    strict = CosDiscRerank(reranker, top_n=None, min_score=third_best).as_retriever(store, k=20)
    assert strict.invoke(QUERY) == documents[:3]


def test_langchain_with_scores_in_the_metadata(store, reranker, encoded):  # noqa: F811
    from hf_cosdisc.integrations.langchain import CosDiscRerank

    compressor = CosDiscRerank(reranker)
    for query in FIRST, QUERY:
        hits = store.similarity_search_with_score(query, 20)
        scored = [hit.model_copy(update={"metadata": {"score": score}}) for hit, score in hits]
        encoded.clear()
        documents = compressor.compress_documents(scored, query)
    assert not encoded
    assert_reranked(of_documents(documents), reranker)


def test_llama_indexs_query_engine(encoder, reranker, encoded, monkeypatch):  # noqa: F811
    core = pytest.importorskip("llama_index.core")
    from llama_index.core.embeddings import BaseEmbedding
    from llama_index.core.llms import MockLLM
    from llama_index.core.schema import TextNode

    from hf_cosdisc.integrations.llama_index import CosDiscRerank

    class Encoder(BaseEmbedding):
        def _get_text_embedding(self, text):
            return encoder.encode([text])[0].tolist()

        _get_query_embedding = _get_text_embedding

        async def _aget_query_embedding(self, query):
            return self._get_query_embedding(query)

    monkeypatch.setattr(core.Settings, "_llm", MockLLM())
    nodes = [TextNode(text=text, metadata={"paper": "king"}) for text in TEXTS]
    index = core.VectorStoreIndex(nodes, embed_model=Encoder())
    postprocessor = CosDiscRerank(reranker)
    options = {"similarity_top_k": 20, "response_mode": "no_text"}
    engine = index.as_query_engine(node_postprocessors=[postprocessor], **options)
    engine.query(FIRST)
    encoded.clear()
    sources = engine.query(QUERY).source_nodes
    assert encoded == [QUERY]  # By the index.
    results = [(f"paper: king\n\n{source.text}", source.score) for source in sources]
    assert_reranked(results, reranker, [f"paper: king\n\n{text}" for text in TEXTS])
    assert asyncio.run(engine.aquery(QUERY)).source_nodes == sources

    hits = index.as_retriever(similarity_top_k=20).retrieve(QUERY)
    scores = [hit.score for hit in hits]
    copy = pickle.loads(pickle.dumps(postprocessor))
    assert copy.postprocess_nodes(hits, query_str=QUERY) == sources
    assert [hit.score for hit in hits] == scores
    with pytest.raises(InputError, match="needs the query"):
        postprocessor.postprocess_nodes(hits)
