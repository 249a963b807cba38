"""The engine gives a text's ids, and asks the tokenizer only about text that it has not seen.

A *cut* is a position at which a text can be split without changing its ids: the ids of the two
sides join to the ids of the whole. `tokseam._cuts` finds them. The engine divides a long text at
cuts into *pieces*, and keeps each piece's ids in a *buffer*: a `bytes` of 32-bit integers. A new
text is *spliced* together from the pieces that it shares with older ones and from its own new
pieces. The *reference* is the user's tokenizer, which defines the right ids.

Read these in order. The first three show why the ids are exact.

| Module | Job |
|---|---|
| `encoded_text` | A text with the ids of its pieces, and the rule for which pieces can be reused. |
| `append` | The same rule for the commonest case, a text that has only grown. |
| `pieces` | The ids of a piece: from the cache, or from the tokenizer. |
| `encoder` | The pipeline that every text goes through. |
| `strategy` | The one place that decides how that pipeline treats a tokenizer. |
| `splicer` | Finds older texts, and splices a new one together. |
| `layout` | Where the new part of a text is cut. |

The rest cannot make an id wrong, or stands beside the pipeline:

| Module | Job |
|---|---|
| `recent_texts`, `moved_text`, `matching` | Search older texts for parts of a new one. |
| `uncached`, `fast` | Encode new text, with the reference or with fastokens. |
| `engine`, `handle`, `registry` | What is shared by whom: a tokenizer, a user and the process. |
| `truncation`, `stream` | Truncation and padding; text that arrives bit by bit. |
"""
