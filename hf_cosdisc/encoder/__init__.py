"""Loading a model, and from a Batch to its hidden states."""
