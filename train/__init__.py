"""Corpus preparation, networks, the training loop and the run folder."""
