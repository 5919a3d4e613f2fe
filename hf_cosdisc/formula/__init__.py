"""α, transforms and similarity on tensors. Knows no files, models or Hub."""
