"""The engine: gives a text's ids from those of texts and segments that it has seen.

Start at `encoder.py`, then `encoded_text.py`. docs/architecture.md has the glossary.
"""
