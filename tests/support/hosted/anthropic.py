"""Anthropic's Messages API and its count of tokens."""

from collections.abc import Iterator

from tests.support.hosted import anthropic_rules as rules
from tests.support.hosted.anthropic_thinking import THINKING, Binding
from tests.support.hosted.caches import LIFETIMES, Breakpoint, Cache
from tests.support.hosted.ledger import Call, Refusal
from tests.support.hosted.model import Model, pieces
from tests.support.hosted.prompts import Prompt, as_json, blocks_of

MOST_BREAKPOINTS = 4
LOOK_BACK = 20


class Request:
    """A request that has passed every check, with the state that the model finds at its end."""

    def __init__(self, body: dict, api: "Messages") -> None:
        options = api.model.options
        declared = body.get("tools") or []
        remedy = (body.get("thinking") or {}).get("block_binding") or {}
        drops = remedy.get("prefix_mismatch_behavior") == "drop_block"
        self.messages = rules.read_messages(body)
        self.unfinished = rules.unfinished_server_calls(self.messages)
        self.prompt = Prompt(body["model"], options.characters_per_token)
        self.tools = rules.Tools(declared, api.added_tools)
        self.binding = Binding(api.saw, binds=options.bind_thinking, drops=drops)
        self.breakpoints: list[Breakpoint] = []
        for tool in declared:
            self.add("tools", tool, shown=not tool.get("defer_loading"))
        for block in blocks_of(body.get("system") or None):
            self.add("system prompt", block)
        for message in self.messages:
            for block in message.blocks:
                self.add(message.role, block, shown=not message.cleared or "text" not in block)
        if body.get("cache_control"):
            self._mark(body["cache_control"])
        self._check_breakpoints()

    def add(self, role: str, block: dict, *, shown: bool = True) -> None:
        plain = rules.plain(block)
        if self.binding.follow(role, plain) and shown:
            self.prompt.add(role, plain)
        for tool in self.tools.follow(plain):
            self.prompt.add("tools", rules.plain(tool))
        inner = blocks_of(block.get("content")) if block.get("type") == "tool_result" else []
        for each in [*inner, block]:
            if each.get("cache_control"):
                if block.get("type") in THINKING or block.get("defer_loading"):
                    raise Refusal("cache_control cannot be set on thinking or on a deferred tool.")
                self._mark(each["cache_control"])

    def calls_in_turn(self) -> int:
        """Counts the tool calls since the user last sent anything other than their results."""
        made = 0
        for message in reversed(self.messages):
            if message.role == "user":
                results = sum(block["type"] == "tool_result" for block in message.blocks)
                if not results:
                    break
                made += results
        return made

    def _mark(self, control: dict) -> None:
        mark = Breakpoint(len(self.prompt.parts) - 1, control.get("ttl") or "5m")
        if control.get("type") != "ephemeral" or mark.ttl not in ("5m", "1h"):
            raise Refusal("cache_control must have the type 'ephemeral', and a ttl of 5m or 1h.")
        if mark not in self.breakpoints[-1:]:
            self.breakpoints.append(mark)

    def _check_breakpoints(self) -> None:
        if len(self.breakpoints) > MOST_BREAKPOINTS:
            raise Refusal("A maximum of 4 blocks with cache_control may be provided.")
        lifetimes = [LIFETIMES[mark.ttl] for mark in self.breakpoints]
        if lifetimes != sorted(lifetimes, reverse=True):
            raise Refusal("A ttl='1h' cache_control block must not come after a ttl='5m' one.")


class Messages:
    name = "anthropic"

    def __init__(self, model: Model, cache: Cache) -> None:
        self.model = model
        self.cache = cache
        self.saw: dict[str, frozenset[str]] = {}
        self.added_tools: set[str] = set()
        self.thoughts = 0

    def count(self, call: Call) -> dict:
        if any(rules.is_server_tool(tool) for tool in call.body.get("tools") or []):
            raise Refusal("Server tools are not supported in the count_tokens endpoint.")
        request = Request(call.body, self)
        call.tokens, call.thinking = request.prompt.tokens, len(request.binding.kept)
        return {"input_tokens": call.tokens}

    def reply(self, call: Call) -> dict:
        request = Request(call.body, self)
        call.thinking = len(request.binding.kept)
        readable = [
            at
            for mark in request.breakpoints
            for at in range(max(mark.at - LOOK_BACK + 1, 0), mark.at + 1)
        ]
        hour = self.cache.bill_breakpoints(call, request.prompt, request.breakpoints, readable)
        content = []
        for block in self._generate(call.body, request):
            request.add("assistant", block)
            content.append(block)
        request.binding.remember(content[-1])
        call.output = request.prompt.size_of(content)
        return {
            "id": f"msg_{self.model.serial()}",
            "type": "message",
            "role": "assistant",
            "model": call.model,
            "content": content,
            "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": call.tokens - call.read - call.written,
                "cache_read_input_tokens": call.read,
                "cache_creation_input_tokens": call.written,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": call.written - hour,
                    "ephemeral_1h_input_tokens": hour,
                },
                "output_tokens": call.output,
            },
        }

    def _generate(self, body: dict, request: Request) -> Iterator[dict]:
        """Yields the reply's blocks. The caller adds each to the request before the next is made,
        since a signature covers the blocks before it and a search may load a tool."""
        options, tools = self.model.options, request.tools
        for use in request.unfinished:
            yield server_result(use, tools)
        thinks = (body.get("thinking") or {}).get("type", "disabled") != "disabled"
        if thinks and options.thinking_tokens:
            self.thoughts += 1
            redacted = options.redact_every > 0 and self.thoughts % options.redact_every == 0
            yield request.binding.sign(self.model.serial(), self.model.thought(), redacted=redacted)
        made = request.calls_in_turn()
        may_call = (body.get("tool_choice") or {}).get("type") != "none"
        offered = [name for name, tool in tools.available.items() if rules.is_server_tool(tool)]
        if may_call and options.server_tool and offered and not made:
            serial = self.model.serial()
            use = {"type": "server_tool_use", "id": f"srvtoolu_{serial}", "name": offered[0]}
            yield use | {"input": {"query": f"item {serial}"}}
            beside_client_tool = options.calls > 0 and tools.client_schemas()
            if not beside_client_tool:
                yield server_result(use, tools)
        calls = self.model.tool_calls(tools.client_schemas(), made) if may_call else []
        for serial, name, arguments in calls:
            yield {"type": "tool_use", "id": f"toolu_{serial}", "name": name, "input": arguments}
        if not calls:
            yield {"type": "text", "text": self.model.answer()}

    def events(self, body: dict, reply: dict) -> Iterator[str]:
        for event in message_events(reply):
            yield f"event: {event['type']}\ndata: {as_json(event)}"

    def error(self, message: str) -> dict:
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def server_result(use: dict, tools: rules.Tools) -> dict:
    """A web search finds one page, a tool search finds the first tool that is not yet loaded, and
    any other server tool reports that it is unavailable."""
    name = use["name"]
    if name == "web_search":
        page = {"type": "web_search_result", "title": "A page", "url": "https://example.com/"}
        content = [page | {"encrypted_content": use["id"] * 20}]
    elif name.startswith("tool_search"):
        name = "tool_search"
        hidden = [each for each in tools.known if each not in tools.shown]
        found = [{"type": "tool_reference", "tool_name": each} for each in hidden[:1]]
        content = {"type": "tool_search_tool_search_result", "tool_references": found}
    else:
        content = {"type": f"{name}_tool_result_error", "error_code": "unavailable"}
    return {"type": f"{name}_tool_result", "tool_use_id": use["id"], "content": content}


def message_events(reply: dict) -> Iterator[dict]:
    usage = reply["usage"]
    begun = reply | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    for index, block in enumerate(reply["content"]):
        empty, deltas = split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    totals = {key: value for key, value in usage.items() if key != "cache_creation"}
    yield {"type": "message_delta", "delta": stop, "usage": totals}
    yield {"type": "message_stop"}


def split_block(block: dict) -> tuple[dict, list[dict]]:
    """Returns the fields that are empty when a block starts, and the deltas that fill them."""
    match block:
        case {"type": "text", "text": text}:
            return {"text": ""}, [{"type": "text_delta", "text": each} for each in pieces(text)]
        case {"type": "thinking", "thinking": text, "signature": signature}:
            deltas = [{"type": "thinking_delta", "thinking": each} for each in pieces(text)]
            deltas.append({"type": "signature_delta", "signature": signature})
            return {"thinking": "", "signature": ""}, deltas
        case {"input": arguments}:
            parts = pieces(as_json(arguments))
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in parts]
    return {}, []
