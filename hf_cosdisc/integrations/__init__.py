"""sentence-transformers and evaluate."""
