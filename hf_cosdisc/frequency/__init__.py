"""Frequency tables, counting and stop words."""
