"""Renders chat templates so that a turn costs only what is new in the conversation.

A chat template is mostly one loop over the messages. When a conversation grows, the old iterations
would write the same text again, so tokseam keeps their output and *resumes* the loop at the first
iteration that could now come out differently.

That is not always the first new message. An iteration may read `loop.last`, the next message, or
the index of the last question. So the template is rewritten to report everything that each
iteration reads. Those reads are the iteration's *dependencies*. The next render skips iterations
for as long as all their dependencies still hold.

Recording costs time, so it waits for evidence. The first render of a conversation only notes that
it was seen. The second records its loops, and the third is the first to resume them. While
resuming skips too little to repay the recording, the renderer steps aside and renders in full.

Why that is exact:

1. A template cannot change a list or a dict, as `sandbox` ensures. A `namespace()` can change, and
   is saved and restored. Anything else with a state, such as a lazy filter, is never the same.
2. So an iteration's output depends only on what it reads, and on the namespaces' state before it.
3. So, by induction, each iteration before the first broken dependency would write the same text
   and leave the same state. The loop can start from a state saved at or before that iteration.

Whatever goes wrong, transformers renders the conversation itself, so every error is its own.

Read these in order:

| Module | Job |
|---|---|
| `rewrite` | Adds the reporting to a template. It shows one before and after. |
| `dependencies` | What a dependency is, and how the first broken one is found. |
| `runtime` | The hooks that a rewritten template calls. |
| `loops` | Resumes one loop, and records it for the next render. |
| `sandbox` | The constructs that a template may use. |
| `renderer` | The way in, and the fallback to transformers. |

The rest serve those:

| Module | Job |
|---|---|
| `intercept` | Lets transformers do everything but run the template. |
| `conversations` | Finds the last render of the same conversation. |
| `values` | Compares data as strictly as a template could. |
| `exits` | Adds a `break` to loops that would scan on in vain. |
| `diagnose` | Tells how much of a template a turn runs, for `tokseam check`. |
| `locate` | Tells which text each iteration wrote, for `map_chat`. |
| `syntax` | Questions about Jinja's syntax tree. |
"""
