"""From raw files to memory-mapped token ids. Nothing here imports torch."""
