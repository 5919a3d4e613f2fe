"""Nearest words, analogies and change in meaning."""
