"""Readers of pair files, word lists and corpora."""
