"""Making a fit from labelled pairs. `trainer.py` checks the data, and calls a method's recipe."""
