"""Fits from plain texts, which need a model and no labels."""
