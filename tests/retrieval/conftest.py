import pytest
from sentence_transformers import SentenceTransformer

from hf_cosdisc import Reranker


@pytest.fixture(scope="session")
def encoder(base):
    return SentenceTransformer(base, device="cpu")


@pytest.fixture(scope="session")
def reranker(encoder, table):
    return Reranker(encoder, frequencies=table)


@pytest.fixture(scope="session")
def minilm(pretrained):
    return SentenceTransformer(pretrained("sentence-transformers/all-MiniLM-L6-v2"))


@pytest.fixture
def encoded(monkeypatch):
    """The texts that any SentenceTransformer has encoded."""
    texts, encode = [], SentenceTransformer.encode

    def recording(self, inputs, *arguments, **options):
        texts.extend(inputs)
        return encode(self, inputs, *arguments, **options)

    monkeypatch.setattr(SentenceTransformer, "encode", recording)
    return texts
