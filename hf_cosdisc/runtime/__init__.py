"""Processes, progress bars, and work in parts."""
