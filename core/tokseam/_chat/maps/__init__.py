"""This package implements `map_chat`: which message each id belongs to, and who wrote it.

A template says neither, so we find out by watching it run and by rendering variants of the
conversation. Where those leave doubt, `Unmappable` is raised: a wrong mask would silently train a
model on the wrong tokens.

| Module | Job |
|---|---|
| `ids` | Start here. It runs the other steps, and carries their results over to the tokens. |
| `owners` | Gives each character its message, by the iteration of the loop that wrote it. |
| `text_spans` | Finds where the messages' own texts end up, for what iterations do not show. |
| `replies` | Finds the characters that the model would have written. |
| `stripped` | Tells whether an earlier reply has lost its reasoning, which calls for a warning. |
"""
