"""`map_chat`: which message each id belongs to, and which ids the model would have written.

`owners` gives each character of the text its message, with `text_spans` where iterations do not
show it. `replies` finds what the model writes, and `ids` carries both over to the tokens.
"""
