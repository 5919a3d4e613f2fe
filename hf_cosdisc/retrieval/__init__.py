"""The reranker and its audit."""
