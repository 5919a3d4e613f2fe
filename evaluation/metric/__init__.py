"""The metric against people's ratings."""
