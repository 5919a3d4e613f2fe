"""The script that `evaluate.load` copies. It takes the first metric class that it sees here."""

from hf_cosdisc.integrations import metric


class Cosdisc(metric.DiscountedSimilarity):
    """Frequency-discounted similarity between predictions and references."""
