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

`training_samples` builds on those:

| Module | Job |
|---|---|
| `samples` | Start here. It gathers the replies into the fewest samples. |
| `exchanges` | Finds each reply's prompt, and the reply as it is written when it comes last. |
| `starts` | Renders the first messages of the conversation, resuming the render before. |
| `tokens` | Encodes the samples so that each begins with the ids of its prompts. |
| `rows` | Reads a data set's weights, and removes Arrow's padding. |
"""
