"""Defines `ChatTokseam`, a LangChain chat model that hands its model token ids.

Start at `_begin`, which turns a call into a request and an assembler for its reply. All four ways
to generate then feed the backend's output to that assembler. `_models` has the parts.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, Field, PrivateAttr

from tokseam import InvalidInput
from tokseam.extension import (
    model_max_length_of,
    nearest_chat_text,
    require_support,
    shows_tools,
    warn,
)
from tokseam_langchain._counting.prompt import count_prompt
from tokseam_langchain._messages import ToolSchemas, to_openai, tool_schemas
from tokseam_langchain._models import structured
from tokseam_langchain._models.base import TokenIdsModel
from tokseam_langchain._models.constraints import (
    Constraint,
    as_tool,
    as_tool_regardless,
    json_schema_of,
    pop_constraint,
)
from tokseam_langchain._models.contract import GenerationRequest
from tokseam_langchain._models.errors import as_langchain_errors
from tokseam_langchain._models.formats import ReplyFormat
from tokseam_langchain._models.offers import ToolOffer, constraint_of, offer_of
from tokseam_langchain._models.opening import AnswerOpening, prompt_with_call, with_answer_begun
from tokseam_langchain._models.replies import ReplyReader
from tokseam_langchain._models.reply_templates import LFM2_CALL
from tokseam_langchain._models.turn import ReplyAssembler

# What the tokenizer holds, beside its fingerprint, that shapes a prompt or the reading of a reply.
_PROMPT_ATTRIBUTES = (
    *("chat_template", "response_template", "special_tokens_map"),
    *("sanitize_control_tokens", "chat_control_tokens"),
)
# The reply's turn begins within so many ids of a prompt's end, so no more are decoded to find it.
_TAIL_IDS = 128
# The options of a call that shape its prompt, beside the tools.
_PROMPT_OPTIONS = (
    *("tool_choice", "response_format"),
    *("chat_template_kwargs", "reasoning_effort", "extra_body"),
)


class _Binding(RunnableBinding[LanguageModelInput, AIMessage]):
    """A binding that counts what is bound. LangChain's own passes a count on without that."""

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> int:
        bound: Any = self.bound
        if tools is None:
            tools = self.kwargs.get("tools")
        options = {name: self.kwargs[name] for name in _PROMPT_OPTIONS if name in self.kwargs}
        return int(bound.get_num_tokens_from_messages(messages, tools, **options))


class ChatTokseam(BaseChatModel, TokenIdsModel):
    """A chat model on a server at `base_url`, or a transformers model in this process.

    It renders the tokenizer's chat template, encodes what is new, and parses the reply.
    """

    model_config = ConfigDict(extra="forbid")

    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Options of `encode_chat`, such as `enable_thinking` or `chat_template`."""
    response_template: dict[str, Any] | None = Field(default=None, repr=False)
    """How to read replies, in transformers' terms. None finds out from the tokenizer."""

    _format: ReplyFormat | None = PrivateAttr()

    def __init__(self, **options: Any) -> None:
        require_support("ChatTokseam")
        super().__init__(**options)
        self._connect()  # Not in a validator, where pydantic would wrap our errors in its own.
        self._format = self._find_format(self.chat_template_kwargs)
        self._rendering(self._options({}))  # Warns now of what every call would.

    def __getattribute__(self, name: str) -> Any:
        """Finds `profile` only when it is read, as the server may be down when a model is made."""
        value = super().__getattribute__(name)
        if name == "profile" and value is None:
            return self._find_profile()
        return value

    def bind(self, **kwargs: Any) -> Any:
        return _Binding(bound=self, kwargs=kwargs, config={})

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: dict[str, Any] | str | bool | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offers tools. `tool_choice` is "auto", "none", "any" or a tool's name.

        With `strict`, a server constrains the arguments of a call that is forced to one tool.
        """
        schemas = tool_schemas(tools)
        rendering, reply_format = self._rendering(self._options(kwargs))
        offer = self._offer(rendering, reply_format, schemas, tool_choice)  # Raises now.
        can_constrain = self.base_url is not None and len(offer.forced) == 1
        if strict is None and can_constrain:
            strict = all(map(_is_agents_response_format, tools))
        if strict and can_constrain:
            kwargs["strict"] = True
        elif strict:
            warn("strict has no effect: only a server can constrain a call, forced to one tool.")
        bound: _Binding = self.bind(tools=schemas, tool_choice=tool_choice, **kwargs)
        return bound

    def with_structured_output(
        self,
        schema: dict[str, Any] | type | None = None,
        *,
        include_raw: bool = False,
        method: str | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Has the model answer in JSON, which a server constrains to the schema.

        If the chat template writes tool calls, the model calls the schema as a tool, and so reads
        its descriptions. Otherwise the schema is the `response_format`, and is not in the prompt.
        """
        is_served = self.base_url is not None
        if schema is None and not (is_served and method == "json_mode"):
            raise InvalidInput('Pass a schema. Only method="json_mode" on a server needs none.')
        _, reply_format = self._rendering(self._options(kwargs))
        tool = as_tool(schema)
        can_force_call = tool is not None and reply_format is not None and reply_format.parses_probe
        can_use_answer = is_served and method != "function_calling"

        if schema is None or (can_use_answer and not can_force_call):
            response_format = {"type": "json_object"}
            if schema is not None:
                response_format = Constraint.of_schema(json_schema_of(schema)).response_format
            traced = {"kwargs": {"method": method or "json_schema"}, "schema": schema or {}}
            model = self.bind(
                response_format=response_format, ls_structured_output_format=traced, **kwargs
            )
            parser = structured.answer_parser(schema)
        else:
            if tool is None:
                tool = as_tool_regardless(schema)
            if not is_served and method in ("json_schema", "json_mode"):
                warn(f"method={method!r} has no effect: a local model's decoding is unconstrained.")
            if strict is None:
                strict = is_served
            name = convert_to_openai_tool(tool)["function"]["name"]
            traced = {"kwargs": {"method": "function_calling"}, "schema": tool}
            model = self.bind_tools(
                [tool],
                tool_choice=name,
                strict=strict,
                ls_structured_output_format=traced,
                **kwargs,
            )
            parser = structured.call_parser(schema, name)

        if include_raw:
            parser = structured.with_raw(parser)
        chain: Runnable[LanguageModelInput, Any] = model | parser
        return chain

    def get_token_ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, truncate=False).tolist())

    def get_num_tokens(self, text: str) -> int:
        return int(self.tokenizer.count(text, add_special_tokens=False))

    def get_num_tokens_from_messages(
        self,
        messages: list[BaseMessage],
        tools: Sequence[Any] | None = None,
        *,
        tool_choice: Any = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> int:
        """Returns how many ids the model is handed for these messages, also for `trim_messages`."""
        call = self._options({**options, "chat_template_kwargs": chat_template_kwargs})
        rendering, reply_format = self._rendering(call)
        schemas = tool_schemas(tools)
        added_tokens = 0
        if tool_choice and messages:
            offer = self._offer(rendering, reply_format, schemas, tool_choice)
            tools = offer.shown
            if offer.forced and reply_format:
                added_tokens = self._count_forced_call(rendering, reply_format, offer.forced)
        if messages and not tools and pop_constraint(call):
            opening = AnswerOpening.find(self.tokenizer, rendering)
            added_tokens = self.get_num_tokens(opening.prompt + opening.text)
            added_tokens -= self.get_num_tokens(opening.prompt)
        return count_prompt(self.tokenizer, messages, tools, **rendering) + added_tokens

    @property
    def _llm_type(self) -> str:
        return "tokseam-chat"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        """Returns all that decides a reply, from which LangChain makes its cache keys."""
        own = [getattr(self.tokenizer.reference, name, None) for name in _PROMPT_ATTRIBUTES]
        templates = repr([own, self.chat_template_kwargs, self.response_template])
        return {
            **self._settings(),
            "templates": hashlib.sha256(templates.encode()).hexdigest()[:16],
        }

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        if not stop:
            stop = [self.stop] if isinstance(self.stop, str) else self.stop
        return super()._get_ls_params(stop, **{"model": self._backend.name, **kwargs})

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        request, turn = self._begin(messages, stop, kwargs)
        for _ in self._run(request, turn):
            pass
        return turn.result()

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        request, turn = await asyncio.to_thread(self._begin, messages, stop, kwargs)
        with as_langchain_errors():
            async with aclosing(self._backend.astream(request)) as items:
                async for item in items:
                    turn.take(item)
        return turn.result()

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        yield from self._run(*self._begin(messages, stop, kwargs))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        request, turn = await asyncio.to_thread(self._begin, messages, stop, kwargs)
        with as_langchain_errors():
            async with aclosing(self._backend.astream(request)) as items:
                async for item in items:
                    for chunk in turn.take(item):
                        yield chunk

    def _run(
        self, request: GenerationRequest, turn: ReplyAssembler
    ) -> Iterator[ChatGenerationChunk]:
        with as_langchain_errors(), closing(self._backend.stream(request)) as items:
            for item in items:
                yield from turn.take(item)

    def _begin(
        self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any]
    ) -> tuple[GenerationRequest, ReplyAssembler]:
        """Turns a call into the request for the backend, and an assembler for its reply."""
        options.pop("stream", None)  # LangChain's own switch, which it passes on.
        options = self._options(options)
        session = self._session_of(options)
        one_call = not options.pop("parallel_tool_calls", True)
        rendering, reply_format = self._rendering(options)
        schemas = tool_schemas(options.pop("tools", None))
        offer = self._offer(rendering, reply_format, schemas, options.pop("tool_choice", None))
        constraint = constraint_of(options, offer)
        rendering = {
            "add_generation_prompt": True,
            **rendering,
            "tools": offer.shown,
            "normalize": True,
        }

        tokenizer = self.tokenizer
        chat = to_openai(messages, text_only=True)
        if offer.forced and reply_format:
            text, ids = prompt_with_call(tokenizer, chat, rendering, reply_format, offer.forced)
        else:
            # Only a session needs the text. The ids never come from it, since they may differ.
            text = "" if session is None else nearest_chat_text(tokenizer, chat, **rendering)
            ids = tokenizer.encode_chat(chat, **rendering)
            if constraint:
                opening, ids = with_answer_begun(tokenizer, ids, rendering)
                if text:
                    text += opening

        def update_session(reply: str) -> None:
            if session is not None:
                session.update(text + reply)

        markers = reply_format.markers if reply_format else None
        request = self._request(ids, stop, options, markers, constraint)
        reader: ReplyReader | structured.ConstrainedCallReader | None = None
        if reply_format:
            prompt_end = text or tokenizer.decode(ids[-_TAIL_IDS:])
            reader = reply_format.reader(prompt_end, offer.shown)
            if constraint and offer.forced:
                reader = structured.ConstrainedCallReader(
                    offer.forced[0], constraint, reader, reply_format.markers
                )
        name = options.get("model", self._backend.name)
        turn = ReplyAssembler(name, request, reader, one_call=one_call, on_finish=update_session)
        return request, turn

    def _rendering(self, options: dict[str, Any]) -> tuple[dict[str, Any], ReplyFormat | None]:
        """Pops a call's options for the template, and returns them merged with the model's.

        The format of replies is returned with them, as a call may change the template.
        """
        overrides = options.pop("chat_template_kwargs", {})
        effort = options.pop("reasoning_effort", "")
        rendering = {**self.chat_template_kwargs, **overrides}
        if not overrides and not effort:
            return rendering, self._format
        if effort:
            own_template = getattr(self.tokenizer.reference, "chat_template", "")
            implied = _for_effort(effort, str(rendering.get("chat_template") or own_template))
            if any(overrides.get(name, value) != value for name, value in implied.items()):
                warn(f"reasoning_effort={effort!r} contradicts chat_template_kwargs, which win.")
            rendering |= implied | overrides
        return rendering, self._find_format(rendering)

    def _count_forced_call(
        self, rendering: dict[str, Any], reply_format: ReplyFormat, names: list[str]
    ) -> int:
        """Returns how many ids the start of a forced call adds to a prompt.

        It is measured on a tiny conversation, since a list that is being trimmed may be none.
        """
        options = {"add_generation_prompt": True, **rendering, "normalize": True}
        text = self.tokenizer.render_chat([{"role": "user", "content": "."}], **options)
        with_call = reply_format.with_call_begun(text, names)
        return self.get_num_tokens(with_call) - self.get_num_tokens(text)

    def _find_profile(self) -> dict[str, Any] | None:
        """Returns what the model can do, as LangChain's agents and middleware ask for it."""
        private = self.__pydantic_private__ or {}
        if "_format" not in private:  # LangChain's validators ask before there is a backend.
            return None
        profile: dict[str, Any] = {}
        context = self._backend.context() or model_max_length_of(self.tokenizer.reference)
        if context:
            profile["max_input_tokens"] = context
        has_calls = bool(self._format and self._format.has_calls)
        return profile | {
            "text_inputs": True,
            "text_outputs": True,
            "image_inputs": False,
            "audio_inputs": False,
            "video_inputs": False,
            "tool_calling": has_calls,
            "tool_choice": has_calls,
            # With this, agents set `response_format`, under which no tool can be called. So a
            # model that can call tools gives its structured output through one.
            "structured_output": self.base_url is not None and not has_calls,
        }

    def _find_format(self, rendering: dict[str, Any]) -> ReplyFormat | None:
        return ReplyFormat.find(self.tokenizer, self.response_template, rendering)

    def _offer(
        self,
        rendering: dict[str, Any],
        reply_format: ReplyFormat | None,
        tools: ToolSchemas,
        choice: object,
    ) -> ToolOffer:
        """Checks a call's tools and its `tool_choice`, and returns what they come to."""
        if tools:
            self._check_tools(rendering, reply_format, tools)
        return offer_of(tools, choice)

    def _check_tools(
        self, rendering: dict[str, Any], reply_format: ReplyFormat | None, tools: ToolSchemas
    ) -> None:
        """Raises if we could not read calls to these tools. Warns if the model cannot see them."""
        reference = self.tokenizer.reference
        if reply_format is None or not reply_format.has_calls:
            templates = (self.chat_template_kwargs, getattr(reference, "chat_template", ""))
            if LFM2_CALL in str(templates):  # The cause may only be an old transformers.
                require_support("LFM2's tool calls")
            raise InvalidInput(
                f"No format is known for the tool calls of {self._backend.name}, so it can take "
                "neither tools nor a schema for structured output. Its chat template writes no "
                "tool calls, or writes them in a way of its own: pass response_template for that."
            )
        # Whoever wrote a response template may describe the tools in a prompt of their own.
        must_show = self.response_template is None
        if must_show and not shows_tools(reference, rendering.get("chat_template")):
            warn(
                f"The chat template of {self._backend.name} has no place for tools, so the model "
                "will never see them. Pass one that has, in chat_template_kwargs."
            )
        if any(tool["type"] != "function" for tool in tools):
            raise InvalidInput("Only functions can be tools here, not a provider's built-in tools.")


def _is_agents_response_format(tool: object) -> bool:
    """Tells whether this is the tool that `create_agent` makes of a schema. It has no code."""
    return type(tool) is StructuredTool and tool.func is None and tool.coroutine is None


def _for_effort(effort: str, template: str) -> dict[str, Any]:
    """Returns the variables through which this template takes `reasoning_effort`."""
    if effort == "none" and "enable_thinking" in template:
        return {"enable_thinking": False}
    if "reasoning_effort" in template:
        return {"reasoning_effort": effort}
    warn(
        f"reasoning_effort={effort!r} has no effect, as the chat template does not read it. "
        "Leave it out, or set the template's own variables in chat_template_kwargs."
    )
    return {}
