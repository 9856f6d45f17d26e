"""Tables of n-gram counts, and the engine that mixes one with the network."""
