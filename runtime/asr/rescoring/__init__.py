"""Choosing among a recogniser's hypotheses, in N-best lists and lattices."""
