"""LSTM language models: train them in PyTorch, run them without it."""
