"""Devices, processes, forks, progress bars, and work in parts."""
