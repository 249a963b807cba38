"""Finds out which form of messages a chat template takes, by rendering small conversations.

Templates disagree about nearly everything: whether content is a string or a list, whether there is
a system role, where reasoning goes. None declares what it wants. So we *probe*: we plant a rare
word in one part of a tiny conversation, render that, and look for the word in the text. If the
template raises, or the word is missing, it does not take that form.
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar, cast

from tokseam._base.threads import cached_property
from tokseam._chat.schemas import Repair, repairs_for
from tokseam._hooks.transformers import PretrainedTokenizer
from tokseam._messages import Json
from tokseam._messages.form import REASONING_FIELDS, as_parts, text_part

_T = TypeVar("_T")

# No template has these words in its own text. The second fills a slot that is not being probed, or
# is the word to look for where the first is taken.
_PLANTED = "Zq7probe"
_OTHER = "Zq8probe"
# Mistral's templates take only ids of nine characters. OpenAI's ids are longer.
_SHORT_ID = "a1b2c3d4e"
_SECOND_SHORT_ID = "z9y8x7w6v"
_LONG_ID = "call_a1b2c3d4e5f6"
# Templates add these to strings, which fails if they are undefined.
_SPECIAL_TOKENS = {f"{name}_token": "" for name in ("bos", "eos", "pad", "unk")}
# Where a template may look for reasoning: where messages bring it, or in some model's own field.
_REASONING_KEYS = (*REASONING_FIELDS, "thought", "reasoning_text", "tool_plan")
# This stands for a key where a template wants reasoning as a "thinking" part of the content.
REASONING_PART = "a part"
# Requests can make up roles and lists of tools without end, so we remember only this many.
_MAX_ROLES = 32
_MAX_TOOL_LISTS = 256


class CallForm(NamedTuple):
    """One way to write a tool call and its result."""

    as_json: bool  # The arguments are a string of JSON, and not a dict.
    is_named: bool  # The result has the function's name.
    reasoning_key: str | None  # A field that the call's message must have, even if it is empty.


@cache
def blank_tokenizer() -> PretrainedTokenizer:
    """Returns a tokenizer with no vocabulary, template or special tokens. It can only render."""
    from transformers import PreTrainedTokenizerBase

    return cast(PretrainedTokenizer, PreTrainedTokenizerBase())


@lru_cache(maxsize=256)
def capabilities_of(template: str, *, with_tools: bool) -> "Capabilities":
    """Returns the template's capabilities. They are shared, so that each probe runs only once."""
    return Capabilities(template, with_tools=with_tools)


class Capabilities:
    """What one template needs and lacks. Most things are probed only when they first matter.

    A `needs_...` or `lacks_...` is true only if the template fails on that form while it takes a
    simpler one. So we do not rewrite messages for a template that refuses every probe for a reason
    of its own, such as a missing option.

    Args:
        with_tools: Whether the probes offer a tool. Many templates take another branch if so.

    Attributes:
        needs_tool_list: The template fails if `tools` is None, and works if it is an empty list.
        part_types: The types of content parts that a user's message may hold.
        needs_parts: Content must be a list of parts, and cannot be a string.
    """

    def __init__(self, template: str, *, with_tools: bool) -> None:
        self._template = template
        self._tools: list[Json] | None = [_tool("f")] if with_tools else None
        self._lacked_roles: dict[str, bool] = {}
        self._repairs: dict[bytes, list[tuple[Repair, ...]]] = {}  # By a digest of the tools.

        # These come first, since every other probe is written in the form that they find.
        as_string = {"role": "user", "content": _PLANTED}
        as_list = {"role": "user", "content": [text_part(_PLANTED)]}
        self.needs_tool_list = False
        if not with_tools and not (self._shows(as_string) or self._shows(as_list)):
            self.needs_tool_list = any(self._shows(each, tools=[]) for each in (as_string, as_list))
        if self.needs_tool_list:
            self._tools = []
        self.part_types = frozenset(filter(self._takes_part, ("text", "image", "audio", "video")))
        self.needs_parts = "text" in self.part_types and not self._shows(as_string)
        self._works = self._shows(self._message("user", _PLANTED))

    # Roles

    def lacks_role(self, role: str) -> bool:
        """Tells whether it leaves out, or refuses, a message in an unusual role."""
        is_lacked = self._lacked_roles.get(role)
        if is_lacked is None:
            planted = self._message(role, _PLANTED)
            user = self._message("user")
            is_lacked = self._fails_on(planted, user) and self._fails_on(user, planted)
            if len(self._lacked_roles) < _MAX_ROLES:
                self._lacked_roles[role] = is_lacked
        return is_lacked

    @cached_property
    def lacks_developer(self) -> bool:
        return self._fails_on(self._message("developer", _PLANTED), self._message("user"))

    @cached_property
    def lacks_system(self) -> bool:
        return self._fails_on(self._message("system", _PLANTED), self._message("user"))

    @cached_property
    def lacks_later_system(self) -> bool:
        """Tells whether it refuses a second system message, or shows only one of the two."""
        user = self._message("user")
        system = self._message("system")
        planted = self._message("system", _PLANTED)
        return any(
            self._fails_on(first, user, self._answer(), later, user)
            for first, later in [(planted, system), (system, planted)]
        )

    @cached_property
    def needs_alternation(self) -> bool:
        """Tells whether the user and the assistant must take turns."""
        return self._fails_on(self._message("user"), self._message("user", _PLANTED))

    @cached_property
    def reply_after_result(self) -> str | None:
        """Returns what the assistant must say between a tool's result and the user, if anything."""
        exchange = self._exchange()
        user = self._message("user", _OTHER)
        if self.lacks_calls or self._shows(*exchange, user, planted=_OTHER):
            return None
        for reply in ("", "OK."):  # Some templates refuse an empty reply too.
            if self._shows(*exchange, self._answer(reply), user, planted=_OTHER):
                return reply
        return None

    # Reasoning

    @cached_property
    def required_reasoning_key(self) -> str | None:
        """Returns the field that each of the assistant's messages must have, if there is one."""
        user = self._message("user")
        answer = self._message("assistant", _PLANTED)

        def takes(answer: Json) -> bool:
            # Templates often treat the last reply differently from earlier ones.
            return self._shows(user, answer) and self._shows(user, answer, user)

        if not self._works or takes(answer):
            return None
        return _first(_REASONING_KEYS, lambda key: takes({**answer, key: ""}))

    @cached_property
    def reasoning_key(self) -> str | None:
        """Returns the field from which it shows the reasoning of an answer, or `REASONING_PART`."""
        user = self._message("user")
        return _first(
            (*_REASONING_KEYS, REASONING_PART),
            lambda key: self._shows(user, with_reasoning(self._answer(), key, _PLANTED)),
        )

    @cached_property
    def call_reasoning_key(self) -> str | None:
        """Returns the same for the reasoning that leads to a tool call."""
        user, call, result = self._exchange(_OTHER)
        return _first(
            (*_REASONING_KEYS, REASONING_PART),
            lambda key: self._shows(user, with_reasoning(call, key, _PLANTED), result),
        )

    @cached_property
    def named_reasoning_key(self) -> str | None:
        """Returns a field of reasoning that the source names, as in `.thinking` or `['thinking']`.

        A template may show that field only under an option, which no probe sets.
        """
        return _first(
            REASONING_FIELDS, lambda key: any(before + key in self._template for before in ".'\"")
        )

    @property
    def lacks_reasoning(self) -> bool:
        is_read = self.named_reasoning_key or self.reasoning_key or self.call_reasoning_key
        return self._works and not is_read

    # Calls and results

    @cached_property
    def _working_call_form(self) -> CallForm | None:
        """Returns the simplest form in which the template shows a call's arguments, if any."""
        keys = [self.required_reasoning_key]
        if self.required_reasoning_key is None:  # It may require the field only beside a call.
            keys += [key for key in _REASONING_KEYS if key in self._template]
        forms = [
            CallForm(as_json=as_json, is_named=is_named, reasoning_key=key)
            for key in keys
            for is_named in (False, True)
            for as_json in (False, True)
        ]
        return _first(forms, lambda form: self._shows(*self._exchange(form=form)))

    @cached_property
    def call_form(self) -> CallForm:
        """Returns the form in which to write calls. It is the simplest one if none works."""
        if self._working_call_form is not None:
            return self._working_call_form
        return CallForm(as_json=False, is_named=False, reasoning_key=self.required_reasoning_key)

    @property
    def lacks_calls(self) -> bool:
        return self._working_call_form is None

    @cached_property
    def lacks_results(self) -> bool:
        user, call, result = self._exchange(_OTHER)
        return self._fails_on(user, call, result | self._message("tool", _PLANTED))

    @cached_property
    def needs_object_arguments(self) -> bool:
        """Tells whether a call's arguments must be a dict, and cannot be a string."""
        return self._fails_on_calls(*self._exchange(form=self.call_form._replace(as_json=True)))

    @cached_property
    def needs_result_names(self) -> bool:
        """Tells whether it fails without a result's name, or leaves a blank in the name's stead."""
        if self.call_form.is_named:
            return True
        user, call, result = self._exchange(_OTHER)
        with_name = self._render(user, call, {**result, "name": _PLANTED})
        if _PLANTED not in with_name:
            return False
        without_name = self._render(user, call, result)
        with_blanks = [with_name.replace(_PLANTED, blank) for blank in ("", "None", "unknown")]
        return not without_name or without_name in with_blanks

    @cached_property
    def needs_short_ids(self) -> bool:
        return self._fails_on_calls(*self._exchange(ids=(_LONG_ID,)))

    @cached_property
    def needs_single_calls(self) -> bool:
        """Tells whether it refuses a second call in one message, or leaves that out."""
        return self._fails_on_calls(*self._exchange(ids=(_SECOND_SHORT_ID, _SHORT_ID)))

    @cached_property
    def needs_calls_without_text(self) -> bool:
        """Tells whether a call may come with reasoning or with text, but not with both."""
        key = self.call_reasoning_key
        if key is None:
            return False
        user, call, result = self._exchange()
        with_both = with_reasoning(call | self._message("assistant"), key, ".")
        return self._fails_on_calls(user, with_both, result)

    @cached_property
    def lacks_text_beside_calls(self) -> bool:
        """Tells whether it leaves out the content of a message that has calls."""
        user, call, result = self._exchange(_OTHER)
        return self._fails_on_calls(user, call | self._message("assistant", _PLANTED), result)

    @cached_property
    def takes_text_before_calls(self) -> bool:
        """Tells whether it shows that content if it comes first, in a message of its own."""
        user, call, result = self._exchange(_OTHER)
        return self._shows(user, self._answer(_PLANTED), call, result, self._answer(), user)

    # Tools

    @cached_property
    def lacks_tools(self) -> bool:
        """Tells whether it never shows the tools, with a system message or without."""
        user = self._message("user")
        chats = [[user], [self._message("system"), user]]
        return not any(self._shows(*chat, tools=[_tool(_PLANTED)]) for chat in chats)

    @cached_property
    def needs_system_for_tools(self) -> bool:
        """Tells whether it shows the tools only if there is a system message."""
        if self.lacks_tools:
            return False
        return not self._shows(self._message("user"), tools=[_tool(_PLANTED)])

    @cached_property
    def takes_bare_tools(self) -> bool:
        """Tells whether it shows a function that is not wrapped in `{"function": ...}`."""
        return self._shows(self._message("user"), tools=[_tool(_PLANTED)["function"]])

    def schema_repairs(self, tools: list[Any]) -> list[tuple[Repair, ...]]:
        """Finds, for each of these tools, the repairs without which the template fails on it."""
        digest = hashlib.sha256(repr(tools).encode("utf-8", "surrogatepass")).digest()
        repairs = self._repairs.get(digest)
        if repairs is not None:
            return repairs
        if not self._works or self._takes_tools(*tools):
            repairs = [()] * len(tools)
        else:
            repairs = [repairs_for(tool, self._takes_tools) for tool in tools]
        if len(self._repairs) >= _MAX_TOOL_LISTS:
            self._repairs.clear()
        self._repairs[digest] = repairs
        return repairs

    # The messages of which probes are made

    def _message(self, role: str, text: str = ".") -> Json:
        if self.needs_parts:
            return {"role": role, "content": [text_part(text)]}
        return {"role": role, "content": text}

    def _answer(self, text: str = ".") -> Json:
        """Returns an assistant's message, with the field that the template may require of one."""
        answer = self._message("assistant", text)
        if self.required_reasoning_key:
            answer[self.required_reasoning_key] = ""
        return answer

    def _exchange(
        self,
        argument: str = _PLANTED,
        ids: tuple[str, ...] = (_SHORT_ID,),
        form: CallForm | None = None,
    ) -> list[Json]:
        """Returns a question, a reply with one call for each id, and a result for each call.

        Only the last call has the given argument, so a template that drops it is found out.
        """
        if form is None:
            form = self.call_form
        calls = [_call(call_id, _OTHER, form) for call_id in ids[:-1]]
        calls.append(_call(ids[-1], argument, form))
        reply = {**self._message("assistant", ""), "tool_calls": calls}
        if form.reasoning_key:
            reply[form.reasoning_key] = ""

        result = self._message("tool")
        if form.is_named:
            result["name"] = "f"
        results = [{**result, "tool_call_id": call_id} for call_id in ids]
        return [self._message("user"), reply, *results]

    # Running a probe

    def _takes_part(self, kind: str) -> bool:
        part = {**text_part("."), "type": kind}
        return self._shows({"role": "user", "content": [text_part(_PLANTED), part]})

    def _takes_tools(self, *tools: object) -> bool:
        messages = [self._message("user", _PLANTED)]
        if self.needs_system_for_tools:
            messages.insert(0, self._message("system"))
        return self._shows(*messages, tools=list(tools))

    def _fails_on(self, *messages: Json) -> bool:
        """Tells whether it shows a lone question, but not the word planted in these messages."""
        return self._works and not self._shows(*messages)

    def _fails_on_calls(self, *messages: Json) -> bool:
        """Tells whether it shows a simple call, but not the word planted in these messages."""
        return not self.lacks_calls and not self._shows(*messages)

    def _shows(self, *messages: Json, planted: str = _PLANTED, **options: object) -> bool:
        """Tells whether the template renders the planted word as text.

        A template that expects a string prints a list of parts as `[{'text': 'word', ...}]`, which
        does not count.
        """
        text = self._render(*messages, **options)
        is_in_a_printed_list = any(
            f"{key}{quote}: {quote}{planted}" in text
            for key in ("text", "thinking")
            for quote in "'\""
        )
        return planted in text and not is_in_a_printed_list

    def _render(self, *messages: Json, **options: object) -> str:
        """Returns the rendered text, or an empty string if the template raises."""
        defaults = {"chat_template": self._template, "tools": self._tools, **_SPECIAL_TOKENS}
        try:
            apply = blank_tokenizer().apply_chat_template
            return str(apply(list(messages), tokenize=False, **{**defaults, **options}))
        except ImportError:  # A missing library says nothing about the template.
            raise
        except Exception:  # A template is a program, and may refuse with any error.
            return ""


def with_reasoning(message: Json, key: str, thought: str) -> Json:
    """Returns a copy of the message that has its reasoning only under `key`.

    >>> with_reasoning({"content": "4", "reasoning_content": "2+2"}, "thinking", "2+2")
    {'content': '4', 'thinking': '2+2'}
    """
    message = {name: value for name, value in message.items() if name not in REASONING_FIELDS}
    if key != REASONING_PART:
        return {**message, key: thought}
    thinking = {"type": "thinking", "thinking": thought}
    return {**message, "content": [thinking, *as_parts(message["content"])]}


def _call(call_id: str, argument: str, form: CallForm) -> Json:
    function: Json = {"name": "f", "arguments": {"a": argument}}
    if form.as_json:
        function["arguments"] = f'{{"a": "{argument}"}}'
    return {"id": call_id, "type": "function", "function": function}


def _tool(name: str) -> Json:
    """Returns a tool of one parameter, with every field that a template may expect."""
    properties = {"a": {"type": "string", "description": "."}}
    parameters = {"type": "object", "properties": properties, "required": ["a"]}
    function = {"name": name, "description": ".", "parameters": parameters}
    return {"type": "function", "function": function}


def _first(choices: Iterable[_T], works: Callable[[_T], bool]) -> _T | None:
    return next(filter(works, choices), None)
