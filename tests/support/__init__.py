"""Tokenizers, text and servers that the tests and benchmarks share."""
