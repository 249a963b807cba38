"""A session is a text that is edited in place, and whose ids are kept up to date with each edit.

It holds its text as pieces, as the engine does, so an edit encodes only the pieces that it touches.
A session with a name can be saved. Each save adds a *record* of what changed to the session's *log*
in a store, and opening the session replays that log. docs/format.md has the bytes.

Start with the first two, which are all that an unsaved session needs.

| Module | Job |
|---|---|
| `session` | The public `Session`, which makes each edit and save atomic. |
| `content` | The pieces and their ids, and the rule for which of them an edit touches. |
| `repository` | Opens and saves sessions, and remembers the last save of each. |
| `history` | Turns a content into the next record of its log, and a log back into a content. |
| `records` | A record as bytes. |
| `deltas` | The difference between two strings, which is what a record holds. |
| `in_memory` | Keeps logs in this process, for those who have no store. |
"""
