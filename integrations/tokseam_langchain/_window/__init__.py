"""Tells the core's window what it has to know of a LangChain request, and of the reply to it.

| Module | Job |
|---|---|
| `messages` | Gives the facts of LangChain's messages, and finds the note on a reply. |
| `tools` | Sorts a request's tools by whether, and how, they take room in the prompt. |
| `counting` | Finds a way to count a whole request, with any kind of counter. |
| `replies` | Writes the note on a reply, and warns if Claude caches nothing. |
| `stepping` | Makes `trim_messages` drop history a step at a time, for an app with no edit. |
"""
