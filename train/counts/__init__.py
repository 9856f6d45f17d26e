"""Counting n-grams, and making a table of them. None of this needs PyTorch."""
