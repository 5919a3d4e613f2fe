"""Building the shipped fits, and measuring the fits made without labels."""
