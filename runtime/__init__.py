"""Everything that runs a model file. Nothing here imports PyTorch."""
