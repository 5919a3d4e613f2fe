"""Fitting the parameters."""
