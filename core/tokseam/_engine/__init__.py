"""The engine gives a text's ids, and asks the tokenizer only about text that it has not seen.

The words that it uses:

- The *reference* is the user's tokenizer, which defines the right ids.
- A *cut* is a position at which a text can be split without changing its ids: the ids of the two
  sides join to the ids of the whole. `tokseam._cuts` finds them.
- A long text is divided at cuts into *pieces*. A piece's ids are a *buffer*: 32-bit integers in a
  `bytes`. A new text is *spliced* from the pieces that it shares with older ones, and new ones.
- A *segment* is a piece that is cached by its digest, in memory and in the *store*, if there is
  one: a folder or Redis. It ends at the first cut after a *boundary hint*, which is a position
  that a hash of the text before it picks.
- A *preload* is a text, such as a system prompt, whose ids are never evicted.
- A *session* is a text that its user edits in place. `tokseam._sessions` builds it on the engine.

Read these in order. The first four show why the ids are exact.

| Module | Job |
|---|---|
| `encoded_text` | A text with the ids of its pieces, and the rule for which pieces can be reused. |
| `append` | The same rule for the commonest case, a text that has only grown. |
| `matching` | How far two texts agree. It must never say too much. |
| `pieces` | The ids of a piece: from the cache, or from the tokenizer. |
| `encoder` | The pipeline that every text goes through. |
| `strategy` | The one place that decides how that pipeline treats a tokenizer. |
| `splicer` | Splices a new text together from the older ones that it matches. |
| `layout` | Where the new part of a text is cut. |

The rest can be read as it is needed:

| Module | Job |
|---|---|
| `recent_texts`, `moved_text` | Indexes that suggest older texts. A wrong one only costs time. |
| `uncached`, `fast` | Encode new text, with the reference or with fastokens. |
| `engine`, `handle`, `registry` | What is shared by whom: a tokenizer, a user and the process. |
| `truncation`, `stream` | Truncation and padding; text that arrives bit by bit. |
"""
