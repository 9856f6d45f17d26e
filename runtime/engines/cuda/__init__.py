"""The CUDA engine: every call is a replay of a captured graph over fixed buffers."""
