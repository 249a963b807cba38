"""Counts the tokens of messages, for `wrap`, `install` and `ChatTokseam`.

Start with `wrap`, which gives a model one of two ways to count. Without a tokenizer, the counts
stay the model's own, and only come faster. With one, they become *true counts*: those of the
prompt that the model will see, with its chat template and its tools.

| Module | Job |
|---|---|
| `wrap` | Makes the subclass that has our counting methods. |
| `memo` | The model's own counts: remembers each message's, where they add up. |
| `providers` | The model's own counts: remembers what Anthropic's and Google's APIs answered. |
| `prompt` | True counts, also of the reversed fragments that `trim_messages` asks about. |
| `trimming` | Tells `prompt` whether `trim_messages` is asking, and what it will keep. |
"""
