"""`engine="fast"`: fastokens encodes new text, wherever it is known to agree with the reference."""
