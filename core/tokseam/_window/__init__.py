"""This package chooses the part of a conversation that is sent to a model.

A *window* is the system prompt and every message from some *start* on. If the start moved on with
every turn, each prompt would begin differently, and a provider's prompt cache would be of no use.
So the start may only lie on a grid. With a budget of 32,000 and a step of 0.25, the window may
start 8,000 tokens into the conversation, or 16,000, and so on. The grid is measured from the
conversation's beginning, so new messages move no point of it. One prompt is then a prefix of the
next until that no longer fits, in any process.

Start with `window`, which serves `fit_chat`, the middleware and the memory.

| Module | Job |
|---|---|
| `window` | The rule: which windows are tried, and in which order. |
| `facts` | Reads from each message the little that a window needs to know, and remembers it. |
| `starts` | Lists where a window may start, and lays the grid. |
| `history` | Builds a window from a conversation, and estimates its tokens. |
| `search` | Finds the first of some windows that fits, with few counts. |
| `results` | Clears a tool's result, or cuts out its middle, in a copy of the message. |
| `thinking` | Recognises Claude's thinking, and leaves it out of a copy of the message. |
| `notes` | Records on a reply the window that it answered, for later calls to read. |
| `measurements` | Sizes a window by the provider's last count, without asking it again. |
| `stepping`, `later_start` | Move the start of a framework's own trim onto the grid. |
| `tally` | Counts moves, and what was left out, for `stats`. |
"""
