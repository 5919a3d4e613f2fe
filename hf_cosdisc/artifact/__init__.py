"""Saved fits, shipped fits and their cards."""
