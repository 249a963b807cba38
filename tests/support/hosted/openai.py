"""OpenAI's chat completions, and the cache rules that the Responses API shares with them."""

import re
from collections.abc import Iterator

from tests.support.hosted.caches import Breakpoint, Cache
from tests.support.hosted.ledger import Call, Refusal
from tests.support.hosted.model import Model, pieces
from tests.support.hosted.prompts import Prompt, as_json, blocks_of, without

MARK = "prompt_cache_breakpoint"
REASONING = "reasoning_content"


def caches_at_breakpoints(model: str) -> bool:
    """Says whether the model is GPT-5.6 or later."""
    version = re.match(r"gpt-(\d)(?:\.(\d+))?", model)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 6)


class OpenAIPrompt(Prompt):
    """A prompt that knows where its messages end and where its explicit breakpoints are."""

    def __init__(self, body: dict, characters_per_token: float) -> None:
        super().__init__(f"{body['model']} {body.get('prompt_cache_key')}", characters_per_token)
        self.body = body
        self.settings = body.get("prompt_cache_options") or {}
        self.ttl = self.settings.get("ttl", "30m")
        self.marks: list[Breakpoint] = []
        self.message_ends: list[int] = []
        for tool in body.get("tools") or []:
            self.add("tools", tool)

    def add_message(self, role: str, blocks: list[dict]) -> None:
        for block in blocks:
            self.add(role, without(block, MARK))
            if block.get(MARK):
                self.marks.append(Breakpoint(len(self.parts) - 1, block[MARK].get("ttl", self.ttl)))
        if blocks:
            self.message_ends.append(len(self.parts) - 1)

    def bill(self, call: Call, cache: Cache) -> None:
        if not caches_at_breakpoints(call.model):
            if self.marks or self.settings:
                raise Refusal(f"{call.model} supports neither {MARK} nor prompt_cache_options.")
            long_lived = self.body.get("prompt_cache_retention") == "24h"
            cache.bill_any_prefix(call, self, "24h" if long_lived else "5m")
            return
        readable = [mark.at for mark in self.marks]
        breakpoints = self.marks
        if self.settings.get("mode") != "explicit":
            # The end of any message may have been the implicit breakpoint of an earlier request.
            readable += self.message_ends
            breakpoints = [*self.marks, Breakpoint(len(self.parts) - 1, self.ttl)]
        cache.bill_breakpoints(call, self, breakpoints[-4:], readable)


class ChatCompletions:
    name = "chat"

    def __init__(self, model: Model, cache: Cache) -> None:
        self.model = model
        self.cache = cache

    def reply(self, call: Call) -> dict:
        body, options = call.body, self.model.options
        messages = body["messages"]
        if not messages:
            raise Refusal("messages must not be empty.")
        if body.get("stream_options") and not call.stream:
            raise Refusal("stream_options is only allowed when stream is true.")
        check_tool_messages(messages)
        turn = current_turn(messages)
        reasons = is_reasoning_deepseek(body) and options.thinking_tokens > 0
        if reasons and any(m["role"] == "assistant" and not m.get(REASONING) for m in turn):
            raise Refusal("The reasoning_content of the current turn must be passed back.")

        prompt = OpenAIPrompt(body, options.characters_per_token)
        for message in messages:
            prompt.add_message(message["role"], message_blocks(message))
        prompt.bill(call, self.cache)
        call.thinking = sum(bool(message.get(REASONING)) for message in messages)

        message = self._message(body, made=sum(m["role"] == "tool" for m in turn))
        if reasons:
            message[REASONING] = self.model.thought()
        call.output = prompt.size_of(message_blocks(message))
        finish = "tool_calls" if "tool_calls" in message else "stop"
        details = {"cached_tokens": call.read, "cache_write_tokens": call.written}
        return {
            "id": f"chatcmpl-{self.model.serial()}",
            "object": "chat.completion",
            "created": 1,
            "model": call.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": call.tokens,
                "completion_tokens": call.output,
                "total_tokens": call.tokens + call.output,
                "prompt_tokens_details": details,
            },
        }

    def _message(self, body: dict, made: int) -> dict:
        functions = [tool["function"] for tool in body.get("tools") or [] if "function" in tool]
        schemas = {function["name"]: function.get("parameters") for function in functions}
        calls = self.model.tool_calls(schemas, made)
        if not calls or body.get("tool_choice") == "none":
            return {"role": "assistant", "content": self.model.answer()}
        tool_calls = [
            {
                "id": f"call_{call.id}",
                "type": "function",
                "function": {"name": call.name, "arguments": as_json(call.arguments)},
            }
            for call in calls
        ]
        return {"role": "assistant", "content": None, "tool_calls": tool_calls}

    def events(self, body: dict, reply: dict) -> Iterator[str]:
        head = without(reply, "choices", "usage") | {"object": "chat.completion.chunk"}
        (choice,) = reply["choices"]
        for delta in deltas(choice["message"]):
            going_on = {"index": 0, "delta": delta, "finish_reason": None}
            yield f"data: {as_json(head | {'choices': [going_on]})}"
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield f"data: {as_json(head | {'choices': [last]})}"
        if (body.get("stream_options") or {}).get("include_usage"):
            yield f"data: {as_json(head | {'choices': [], 'usage': reply['usage']})}"
        yield "data: [DONE]"

    def error(self, message: str) -> dict:
        return error(message)


def error(message: str) -> dict:
    kind = "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def is_reasoning_deepseek(body: dict) -> bool:
    disabled = (body.get("thinking") or {}).get("type") == "disabled"
    return "deepseek" in body["model"].lower() and not disabled


def current_turn(messages: list[dict]) -> list[dict]:
    """Returns what follows the user's last message."""
    asked = [at for at, message in enumerate(messages) if message.get("role") == "user"]
    return messages[asked[-1] + 1 :] if asked else messages


def check_tool_messages(messages: list[dict]) -> None:
    """Requires the messages that directly follow tool calls to answer each of them once."""
    waiting: set[str] = set()
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                raise Refusal(
                    f"messages.{at}: A message with role 'tool' must be a response to a preceding "
                    "message with 'tool_calls'."
                )
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or []}
    if waiting:
        raise Refusal(
            "An assistant message with 'tool_calls' must be followed by tool messages responding "
            f"to each 'tool_call_id'. These have no response: {sorted(waiting)}."
        )


def message_blocks(message: dict) -> list[dict]:
    blocks = [{key: message[key]} for key in ("tool_call_id", REASONING) if message.get(key)]
    blocks += blocks_of(message.get("content") or None)
    for call in message.get("tool_calls") or []:
        blocks.append({"id": call["id"], **call[call.get("type", "function")]})
    return blocks


def deltas(message: dict) -> Iterator[dict]:
    yield {"role": "assistant", "content": ""}
    for key in (REASONING, "content"):
        for piece in pieces(message.get(key) or ""):
            yield {key: piece}
    for index, call in enumerate(message.get("tool_calls", [])):
        opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [opening]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
