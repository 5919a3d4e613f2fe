"""From texts and targets to a Batch."""
