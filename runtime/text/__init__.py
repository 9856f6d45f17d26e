"""The one text pipeline, shared by training and the runtime."""
