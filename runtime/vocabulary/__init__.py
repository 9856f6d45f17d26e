"""The tokens that a model knows, and how text becomes their ids."""
