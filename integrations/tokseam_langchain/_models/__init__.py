"""The parts of `ChatTokseam` and `TokseamLLM`, which send a model token ids and read back text.

A call becomes a `GenerationRequest`. A *backend* runs it, and yields the reply's text in chunks.
For a chat model, that text is then parsed into content, reasoning and tool calls. Start with
`contract` and `base`.

| Module | Job |
|---|---|
| `contract` | What every backend takes, yields and raises. |
| `base` | The options that both models share, and how they become a request. |
| `server`, `answers` | The backend for an OpenAI-compatible server, and what such servers say. |
| `fields` | How each kind of server is asked for a constraint and for logprobs. |
| `constraints`, `logprobs` | Read those options of a call, and check what comes back. |
| `offers` | Which tools a call shows and forces, and the constraint that follows. |
| `opening`, `structured` | End a prompt inside the reply, and parse structured output. |
| `local`, `kv` | The backend for a transformers model in this process, and its KV cache. |
| `text` | Decodes ids one by one, and finds stop sequences. |
| `reply_templates`, `formats` | How model families write replies, and which way a model has. |
| `replies`, `parser` | Parse a reply as it arrives, with transformers' response parser. |
| `turn` | Turns the parsed reply into LangChain's chunks and message. |
| `errors` | Turns a backend's failure into the error that LangChain expects. |
"""
