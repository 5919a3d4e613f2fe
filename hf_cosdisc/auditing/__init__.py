"""Measuring and drawing frequency bias."""
