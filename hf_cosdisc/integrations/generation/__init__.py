"""Scoring generated text: what the metric and `compare_systems` share."""
