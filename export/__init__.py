"""Builds, quantises and verifies model files."""
