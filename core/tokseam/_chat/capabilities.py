"""Finds which form of messages a chat template takes, by rendering small ones through it."""

import hashlib
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple, TypeVar

from tokseam._base.threads import cached_property
from tokseam._chat.schemas import Repair, repairs_for
from tokseam._messages import Json
from tokseam._messages.form import REASONING_FIELDS, text_part

_T = TypeVar("_T")
_PLANTED, _OTHER = "Zq7probe", "Zq8probe"
_SHORT_ID, _LONG_ID = "a1b2c3d4e", "call_a1b2c3d4e5f6"
_TOKENS = {f"{name}_token": "" for name in ("bos", "eos", "pad", "unk")}
_REASONING_KEYS = (*REASONING_FIELDS, "thought", "reasoning_text", "tool_plan")
REASONING_PART = "a part"  # In place of a key: as a "thinking" part of the content.
_PROPERTIES = {"a": {"type": "string", "description": "."}}
_ROLES = 32  # A request can make up roles without end.
_TOOL_LISTS = 256  # And lists of tools.


class CallForm(NamedTuple):
    """A way to write a call and its result."""

    as_json: bool  # The arguments are a string.
    is_named: bool  # The result has the function's name.
    reasoning_key: str | None  # A field that must be there, though empty.


@cache
def blank_tokenizer() -> Any:
    """One with no vocabulary, template or special tokens. It can only render."""
    from transformers import PreTrainedTokenizerBase

    return PreTrainedTokenizerBase()


@lru_cache(maxsize=256)
def capabilities_of(template: str, *, with_tools: bool) -> "Capabilities":
    return Capabilities(template, with_tools=with_tools)


class Capabilities:
    """What one template needs and lacks. Each thing is probed when it first matters.

    A need is noted only where the usual form fails and the changed one works.
    """

    def __init__(self, template: str, *, with_tools: bool) -> None:
        self._template = template
        self._tools: list[Any] | None = [_tool(_PROPERTIES)] if with_tools else None
        self._roles: dict[str, bool] = {}
        self._repairs: dict[bytes, list[tuple[Repair, ...]]] = {}  # By a digest of the tools.
        asked = [{"role": "user", "content": c} for c in (_PLANTED, [text_part(_PLANTED)])]
        works = any(map(self._shows, asked))
        self.needs_tool_list = not (with_tools or works) and any(
            self._shows(each, tools=[]) for each in asked
        )
        if self.needs_tool_list:
            self._tools = []
        self.part_types = frozenset(  # The content parts that a user's message may hold.
            kind
            for kind in ("text", "image", "audio", "video")
            if self._shows(
                {"role": "user", "content": [text_part(_PLANTED), {**text_part("."), "type": kind}]}
            )
        )
        self.needs_parts = "text" in self.part_types and not self._shows(asked[0])
        self._works = self._shows(self._say("user", _PLANTED))

    # Roles

    def lacks_role(self, role: str) -> bool:
        """Whether it leaves out, or refuses, a message in a role that is not the usual four."""
        if (lacks := self._roles.get(role)) is None:
            said, user = self._say(role, _PLANTED), self._say("user")
            lacks = self._works and not (self._shows(said, user) or self._shows(user, said))
            if len(self._roles) < _ROLES:
                self._roles[role] = lacks
        return lacks

    @cached_property
    def lacks_developer(self) -> bool:
        return self._works and not self._shows(self._say("developer", _PLANTED), self._say("user"))

    @cached_property
    def lacks_system(self) -> bool:
        return self._works and not self._shows(self._say("system", _PLANTED), self._say("user"))

    @cached_property
    def lacks_later_system(self) -> bool:
        user, planted = self._say("user"), self._say("system", _PLANTED)
        orders = (planted, self._say("system")), (self._say("system"), planted)
        return self._works and not all(
            self._shows(first, user, self._answer(), later, user) for first, later in orders
        )

    @cached_property
    def needs_alternation(self) -> bool:
        return self._works and not self._shows(self._say("user"), self._say("user", _PLANTED))

    @cached_property
    def reply_after_result(self) -> str | None:
        """What the assistant must say between a tool's result and the user, or None."""
        exchange, user = self._exchange(), self._say("user", _OTHER)
        if self.lacks_calls or self._shows(*exchange, user, planted=_OTHER):
            return None
        replies = ("", "OK.")
        shown = (self._shows(*exchange, self._answer(t), user, planted=_OTHER) for t in replies)
        return _first(replies, shown)

    # Reasoning

    @cached_property
    def required_reasoning_key(self) -> str | None:
        """The field that each of the assistant's messages must have."""
        user, answer = self._say("user"), self._say("assistant", _PLANTED)

        def takes(answer: Json) -> bool:
            return self._shows(user, answer) and self._shows(user, answer, user)

        if not self._works or takes(answer):
            return None
        return _first(_REASONING_KEYS, (takes({**answer, key: ""}) for key in _REASONING_KEYS))

    @cached_property
    def reasoning_key(self) -> str | None:
        """Where it reads the reasoning of an answer."""
        keys, user = (*_REASONING_KEYS, REASONING_PART), self._say("user")
        answers = (with_reasoning(self._answer(), key, _PLANTED) for key in keys)
        return _first(keys, (self._shows(user, answer) for answer in answers))

    @cached_property
    def call_reasoning_key(self) -> str | None:
        """Where it reads the reasoning that leads to a call."""
        user, call, result = self._exchange(_OTHER)
        keys = (*_REASONING_KEYS, REASONING_PART)
        calls = (with_reasoning(call, key, _PLANTED) for key in keys)
        return _first(keys, (self._shows(user, each, result) for each in calls))

    @cached_property
    def named_reasoning_key(self) -> str | None:
        """A field that its source names. It may show that under an option, which no probe sets."""
        named = (any(mark + key in self._template for mark in ".'\"") for key in REASONING_FIELDS)
        return _first(REASONING_FIELDS, named)

    @property
    def lacks_reasoning(self) -> bool:
        is_read = self.named_reasoning_key or self.reasoning_key or self.call_reasoning_key
        return self._works and not is_read

    # Calls and results

    @cached_property
    def _call_form(self) -> CallForm | None:
        keys = [self.required_reasoning_key]
        keys += [] if keys[0] else [key for key in _REASONING_KEYS if key in self._template]
        forms = [CallForm(a, n, k) for k, n, a in product(keys, (False, True), (False, True))]
        return _first(forms, (self._shows(*self._exchange(form=form)) for form in forms))

    @cached_property
    def call_form(self) -> CallForm:
        return self._call_form or CallForm(
            as_json=False, is_named=False, reasoning_key=self.required_reasoning_key
        )

    @property
    def lacks_calls(self) -> bool:
        return self._call_form is None

    @cached_property
    def lacks_results(self) -> bool:
        user, call, result = self._exchange(_OTHER)
        return self._works and not self._shows(user, call, result | self._say("tool", _PLANTED))

    @cached_property
    def needs_object_arguments(self) -> bool:
        as_json = self._exchange(form=self.call_form._replace(as_json=True))
        return not self.lacks_calls and not self._shows(*as_json)

    @cached_property
    def needs_result_names(self) -> bool:
        """Whether it fails without a result's name, or leaves a blank where that would stand."""
        user, call, result = self._exchange(_OTHER)
        unnamed = {key: value for key, value in result.items() if key != "name"}
        named = self._render(user, call, {**result, "name": _PLANTED})
        text = self._render(user, call, unnamed)
        blanks = (named.replace(_PLANTED, blank) for blank in ("", "None", "unknown"))
        return self.call_form.is_named or (_PLANTED in named and text in ("", *blanks))

    @cached_property
    def needs_short_ids(self) -> bool:
        return not self.lacks_calls and not self._shows(*self._exchange(ids=(_LONG_ID,)))

    @cached_property
    def needs_single_calls(self) -> bool:
        parallel = self._exchange(ids=("z9y8x7w6v", _SHORT_ID))
        return not self.lacks_calls and not self._shows(*parallel)

    @cached_property
    def needs_calls_without_text(self) -> bool:
        """Whether a call may come with reasoning or with text, but not with both."""
        user, call, result = self._exchange()
        key = self.call_reasoning_key
        both = with_reasoning(call | self._say("assistant"), key or "reasoning_content", ".")
        return key is not None and not self.lacks_calls and not self._shows(user, both, result)

    @cached_property
    def lacks_text_beside_calls(self) -> bool:
        user, call, result = self._exchange(_OTHER)
        spoken = call | self._say("assistant", _PLANTED)
        return not self.lacks_calls and not self._shows(user, spoken, result)

    @cached_property
    def takes_text_before_calls(self) -> bool:
        """Whether it shows such text in a message of its own."""
        user, *rest = self._exchange(_OTHER)
        return self._shows(user, self._answer(_PLANTED), *rest, self._answer(), user)

    # Tools

    @cached_property
    def lacks_tools(self) -> bool:
        tool = _tool(_PROPERTIES, name=_PLANTED)
        chats = [self._say("user")], [self._say("system"), self._say("user")]
        return not any(self._shows(*chat, tools=[tool]) for chat in chats)

    @cached_property
    def needs_system_for_tools(self) -> bool:
        tool = _tool(_PROPERTIES, name=_PLANTED)
        return not self.lacks_tools and not self._shows(self._say("user"), tools=[tool])

    @cached_property
    def takes_bare_tools(self) -> bool:
        bare = _tool(_PROPERTIES, name=_PLANTED)["function"]
        return self._shows(self._say("user"), tools=[bare])

    def schema_repairs(self, tools: list[Any]) -> list[tuple[Repair, ...]]:
        """Finds, for each of these tools, the repairs without which the template fails on it."""
        key = hashlib.sha256(repr(tools).encode("utf-8", "surrogatepass")).digest()
        repairs = self._repairs.get(key)
        if repairs is not None:
            return repairs
        if not self._works or self._takes(*tools):
            repairs = [()] * len(tools)
        else:
            repairs = [repairs_for(tool, self._takes) for tool in tools]
        if len(self._repairs) >= _TOOL_LISTS:
            self._repairs.clear()
        self._repairs[key] = repairs
        return repairs

    # Probes

    def _takes(self, *tools: Any) -> bool:
        system = [self._say("system")] if self.needs_system_for_tools else []
        return self._shows(*system, self._say("user", _PLANTED), tools=list(tools))

    def _say(self, role: str, text: str = ".") -> Json:
        return {"role": role, "content": [text_part(text)] if self.needs_parts else text}

    def _answer(self, text: str = ".") -> Json:
        key = self.required_reasoning_key
        return self._say("assistant", text) | ({key: ""} if key else {})

    def _exchange(
        self,
        value: str = _PLANTED,
        ids: tuple[str, ...] = (_SHORT_ID,),
        form: CallForm | None = None,
    ) -> list[Json]:
        """A question, calls and their results. The last call's argument is `value`."""
        form, calls = form or self.call_form, []
        for id_ in ids:
            each = value if id_ == ids[-1] else _OTHER
            function = {
                "name": "f",
                "arguments": f'{{"a": "{each}"}}' if form.as_json else {"a": each},
            }
            calls.append({"id": id_, "type": "function", "function": function})
        reasoning = {form.reasoning_key: ""} if form.reasoning_key else {}
        call = {**self._say("assistant", ""), "tool_calls": calls, **reasoning}
        result = self._say("tool") | ({"name": "f"} if form.is_named else {})
        return [self._say("user"), call, *({**result, "tool_call_id": id_} for id_ in ids)]

    def _shows(self, *messages: Json, planted: str = _PLANTED, **options: Any) -> bool:
        """Whether the template renders the planted text, as text and not inside a list's repr."""
        text = self._render(*messages, **options)
        in_repr = (f"{key}{q}: {q}{planted}" for key in ("text", "thinking") for q in "'\"")
        return planted in text and not any(each in text for each in in_repr)

    def _render(self, *messages: Json, **options: Any) -> str:
        options = {"chat_template": self._template, "tools": self._tools, **_TOKENS, **options}
        try:
            return str(
                blank_tokenizer().apply_chat_template(list(messages), tokenize=False, **options)
            )
        except ImportError:
            raise
        except Exception:  # A refusal is an answer.
            return ""


def with_reasoning(message: Json, key: str, thought: str) -> Json:
    """A copy that has its reasoning in that one place."""
    message = {name: value for name, value in message.items() if name not in REASONING_FIELDS}
    if key != REASONING_PART:
        return {**message, key: thought}
    content = message["content"]
    parts = ([text_part(content)] if content else []) if isinstance(content, str) else content
    return {**message, "content": [{"type": "thinking", "thinking": thought}, *parts]}


def _tool(properties: Json, name: str = "f") -> Json:
    parameters: Json = {"type": "object", "properties": properties}
    if properties is _PROPERTIES:
        parameters["required"] = ["a"]
    function = {"name": name, "description": ".", "parameters": parameters}
    return {"type": "function", "function": function}


def _first(choices: Iterable[_T], verdicts: Iterable[bool]) -> _T | None:
    return next((choice for choice, ok in zip(choices, verdicts, strict=True) if ok), None)
