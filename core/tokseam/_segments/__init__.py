"""Reuse: segments held by content, recent texts, and the batch call that encodes what is new."""
