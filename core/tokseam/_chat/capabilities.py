"""Finds which form of messages a chat template takes, by rendering small ones through it."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

_PLANTED = "Zq7probe"
_OTHER = "Zq8probe"
_SHORT_ID, _LONG_ID = "a1b2c3d4e", "call_a1b2c3d4e5f6"
_TOKENS = {f"{name}_token": "" for name in ("bos", "eos", "pad", "unk")}


@dataclass(frozen=True)
class Capabilities:
    """What one template needs and lacks.

    A need is noted only where the usual form fails and the changed one works.
    """

    part_types: frozenset[str]  # The content parts that a user's message may hold.
    needs_parts: bool
    needs_json_arguments: bool
    needs_object_arguments: bool
    needs_short_ids: bool
    needs_single_calls: bool
    needs_silent_calls: bool  # A call may come with reasoning or with text, but not with both.
    needs_full_tools: bool
    needs_alternation: bool
    lacks_developer: bool
    lacks_system: bool
    lacks_later_system: bool


@cache
def blank_tokenizer() -> Any:
    """One with no vocabulary, template or special tokens. It can only render."""
    from transformers import PreTrainedTokenizerBase

    return PreTrainedTokenizerBase()


@lru_cache(maxsize=256)
def capabilities_of(template: str, with_tools: bool) -> Capabilities:
    probe = _Probe(template, with_tools)
    shows, say = probe.shows, probe.say
    part_types = frozenset(
        kind
        for kind in ("text", "image", "audio", "video")
        if shows({"role": "user", "content": [_text(_PLANTED), {**_text("."), "type": kind}]})
    )
    probe.parts = "text" in part_types and not shows(say("user", _PLANTED))
    plain, user, answer = shows(say("user", _PLANTED)), say("user"), say("assistant")
    objects, strings = probe.calls({"a": _PLANTED}), probe.calls(f'{{"a": "{_PLANTED}"}}')
    arguments = f'{{"a": "{_PLANTED}"}}' if strings and not objects else {"a": _PLANTED}
    calls = objects or strings
    system = shows(say("system", _PLANTED), user)
    later_system = shows(say("system"), user, answer, say("system", _PLANTED), user)
    both_systems = later_system and shows(
        say("system", _PLANTED), user, answer, say("system"), user
    )
    bare = [{"type": "function", "function": {"name": "f"}}]
    return Capabilities(
        part_types=part_types,
        needs_parts=probe.parts,
        needs_json_arguments=strings and not objects,
        needs_object_arguments=objects and not strings,
        needs_short_ids=calls and not probe.calls(arguments, ids=(_LONG_ID,)),
        needs_single_calls=calls and not probe.calls(arguments, ids=("z9y8x7w6v", _SHORT_ID)),
        needs_silent_calls=calls and not probe.calls(arguments, ".", reasoning_content="."),
        needs_full_tools=with_tools and plain and not shows(say("user", _PLANTED), tools=bare),
        needs_alternation=plain and not shows(user, say("user", _PLANTED)),
        lacks_developer=plain and not shows(say("developer", _PLANTED), user),
        lacks_system=plain and not system,
        lacks_later_system=plain and not both_systems,
    )


class _Probe:
    def __init__(self, template: str, with_tools: bool) -> None:
        self.parts = False
        parameters = {"type": "object", "properties": {"a": {"type": "string", "description": "."}}}
        function = {"name": "f", "description": ".", "parameters": parameters}
        tools = [{"type": "function", "function": function}] if with_tools else None
        self._options = {"chat_template": template, "tools": tools, **_TOKENS}

    def say(self, role: str, text: str = ".") -> dict[str, Any]:
        return {"role": role, "content": [_text(text)] if self.parts else text}

    def shows(self, *messages: dict[str, Any], **options: Any) -> bool:
        """Whether the template renders the planted text, as text and not inside a list's repr."""
        try:
            text = blank_tokenizer().apply_chat_template(
                list(messages), tokenize=False, **{**self._options, **options}
            )
        except ImportError:
            raise
        except Exception:  # A refusal is an answer.
            return False
        return _PLANTED in text and not any(f"text{q}: {q}{_PLANTED}" in text for q in "'\"")

    def calls(
        self, arguments: Any, text: str = "", ids: tuple[str, ...] = (_SHORT_ID,), **fields: str
    ) -> bool:
        """Whether it renders the arguments of the last of these tool calls."""
        other = arguments.replace(_PLANTED, _OTHER) if isinstance(arguments, str) else {"a": _OTHER}
        calls = [
            {
                "id": id_,
                "type": "function",
                "function": {"name": "f", "arguments": arguments if id_ == ids[-1] else other},
            }
            for id_ in ids
        ]
        results = [{**self.say("tool"), "tool_call_id": id_} for id_ in ids]
        call = {**self.say("assistant", text), "tool_calls": calls, **fields}
        return self.shows(self.say("user"), call, *results)


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
