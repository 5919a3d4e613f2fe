"""Better search from the model and the index that a user already has."""
