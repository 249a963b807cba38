"""The optional HTTP service. Its interface is `tokseam serve` and its routes, and no Python name.

Start with `_app`, which puts the rest together. The names, fields and docstrings of the pydantic
models, and the names and docstrings of the routes' functions, are published at `/openapi.json`.

| Module | Job |
|---|---|
| `_command`, `_settings` | `tokseam serve`: reads the flags, and starts uvicorn's workers. |
| `_app` | Builds one worker's FastAPI app. |
| `_metrics`, `_middleware` | Time each request; check its API key and its size. |
| `_tokens` | `/tokenize` and `/detokenize`, as in vLLM. |
| `_about` | `/v1/models` and `/tokenizer_info`, as in vLLM. |
| `_sessions` | `/sessions/...`, which send only what has changed. |
| `_embeddings` | `/v1/embeddings`, as in OpenAI's API. |
| `_bodies` | What the requests have in common, and how their messages are rendered. |
| `_vllm`, `_leniency` | Prepare messages as vLLM does; warn of values that it would refuse. |
| `_errors` | Turns every error into a status and a JSON body. |
"""

__all__: list[str] = []
