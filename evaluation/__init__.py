"""The scripts behind every published figure. Run each as `python -m evaluation.NAME`."""
