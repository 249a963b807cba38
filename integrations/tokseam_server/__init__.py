"""The optional HTTP service."""
