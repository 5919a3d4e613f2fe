"""A fit: its format, finding one by name, its card, the Hub, and the shipped fits."""
