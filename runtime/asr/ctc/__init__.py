"""Decoding the output of a CTC recogniser with a language model."""
