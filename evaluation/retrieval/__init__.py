"""The reranker on search collections."""
