"""Scoring generated text against references."""
