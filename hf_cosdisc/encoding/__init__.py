"""Targets to tokens, windows, batches and the forward pass."""
