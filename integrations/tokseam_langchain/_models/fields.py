"""Spells a constraint and logprobs as each kind of server takes them on `/v1/completions`.

| | llama.cpp | vLLM 0.36 | SGLang 1.0 |
|---|---|---|---|
| `response_format` | Ignored | Taken | Taken |
| `json_schema` | Taken, as an object | Ignored | Refused, unless it is a string |
| `logprobs: 0` | Gives none | Gives the sampled token's | Gives the sampled token's |
| The sampled ids | Inside `logprobs` | `return_token_ids` | `return_token_ids` |

A server's kind is the `owned_by` of its `/v1/models`.
"""

from collections.abc import Iterable
from typing import Any

from tokseam.extension import warn
from tokseam_langchain._models.contract import GenerationRequest

# Fields that shape a reply on some servers, with the kinds that read them. The others drop them.
_READ_BY: dict[str, tuple[str, ...]] = {
    "response_format": ("vllm", "sglang"),
    "structured_outputs": ("vllm",),
    "json_schema": ("llamacpp", "sglang"),
    "grammar": ("llamacpp",),
    "regex": ("sglang",),
    "ebnf": ("sglang",),
    "min_tokens": ("vllm", "sglang"),
    "stop_token_ids": ("vllm", "sglang"),
    "repetition_penalty": ("vllm", "sglang"),
    "repeat_penalty": ("llamacpp",),
    # vLLM once read these, and has replaced them by `structured_outputs`.
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar"), ()),
}
_KNOWN_KINDS = ("llamacpp", "vllm", "sglang")


def depends_on_kind(request: GenerationRequest) -> bool:
    """Tells whether we must know the kind of server to send this request."""
    return bool(request.constraint or request.details or _READ_BY.keys() & request.extra.keys())


def fields_for(request: GenerationRequest, kind: str) -> dict[str, Any]:
    """Returns the fields of the body that ask this kind of server for a constraint and details."""
    fields: dict[str, Any] = {}
    if request.constraint:
        fields["response_format"] = request.constraint.response_format
        if kind == "llamacpp":
            fields["json_schema"] = request.constraint.schema
    details = request.details
    if details:
        if details.logprobs or kind == "llamacpp":
            fields["logprobs"] = max(details.alternatives, 1)
        # An unknown server may refuse this field, so it gets it only from a call that named it.
        if kind in ("vllm", "sglang") or not details.logprobs:
            fields["return_token_ids"] = True
    return fields


def warn_of_ignored(names: Iterable[str], kind: str) -> None:
    """Warns of each of the user's own fields that this kind of server is known to drop."""
    if kind not in _KNOWN_KINDS:
        return
    for name in names:
        if kind not in _READ_BY.get(name, _KNOWN_KINDS):
            warn(f"{name} has no effect as given: {kind} ignores it on /v1/completions.")
