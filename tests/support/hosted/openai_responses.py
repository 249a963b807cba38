"""OpenAI's Responses API."""

from collections.abc import Iterator

from tests.support.hosted.caches import Cache
from tests.support.hosted.ledger import Call, Refusal
from tests.support.hosted.model import Model, pieces
from tests.support.hosted.openai import MARK, OpenAIPrompt, current_turn, error
from tests.support.hosted.prompts import as_json, blocks_of, without


class Responses:
    name = "responses"

    def __init__(self, model: Model, cache: Cache) -> None:
        self.model = model
        self.cache = cache
        # For each stored response, this has the id of the one before it and the items it added.
        self.stored: dict[str, tuple[str | None, list[dict]]] = {}

    def count(self, call: Call) -> dict:
        call.tokens = self._prompt(call, self._items(call.body)).tokens
        return {"object": "response.input_tokens", "input_tokens": call.tokens}

    def reply(self, call: Call) -> dict:
        body = call.body
        items = self._items(body)
        prompt = self._prompt(call, items)
        prompt.bill(call, self.cache)
        made = sum(item.get("type") == "function_call_output" for item in current_turn(items))
        reasoning = self._reasoning(body)
        output = reasoning + self._output(body, made)
        call.output = sum(prompt.size_of(item_blocks(item)) for item in output)
        reasoned = sum(prompt.size_of(item_blocks(item)) for item in reasoning)
        response_id = f"resp_{self.model.serial()}"
        if body.get("store") is not False and self.model.options.keep_bodies:
            self.stored[response_id] = (body.get("previous_response_id"), input_of(body) + output)
        details = {"cached_tokens": call.read, "cache_write_tokens": call.written}
        return {
            "id": response_id,
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "model": call.model,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools") or [],
            "usage": {
                "input_tokens": call.tokens,
                "input_tokens_details": details,
                "output_tokens": call.output,
                "output_tokens_details": {"reasoning_tokens": reasoned},
                "total_tokens": call.tokens + call.output,
            },
        }

    def _items(self, body: dict) -> list[dict]:
        """Returns the request's items, after those of the stored responses that it continues."""
        batches = [input_of(body)]
        previous = body.get("previous_response_id")
        while previous:
            if previous not in self.stored:
                raise Refusal(f"Previous response with id '{previous}' not found.")
            previous, items = self.stored[previous]
            batches.append(items)
        return [item for batch in reversed(batches) for item in batch]

    def _prompt(self, call: Call, items: list[dict]) -> OpenAIPrompt:
        if not items:
            raise Refusal("input must not be empty.")
        check_function_calls(items)
        prompt = OpenAIPrompt(call.body, self.model.options.characters_per_token)
        prompt.add_message("developer", blocks_of(call.body.get("instructions")))
        for item in items:
            prompt.add_message(item.get("role") or item["type"], item_blocks(item))
        call.thinking = sum(item.get("type") == "reasoning" for item in items)
        return prompt

    def _reasoning(self, body: dict) -> list[dict]:
        settings = body.get("reasoning")
        if not settings or settings.get("effort") == "none":
            return []
        if not self.model.options.thinking_tokens:
            return []
        summary = [{"type": "summary_text", "text": self.model.thought()}]
        return [{"type": "reasoning", "id": f"rs_{self.model.serial()}", "summary": summary}]

    def _output(self, body: dict, made: int) -> list[dict]:
        functions = [tool for tool in body.get("tools") or [] if tool["type"] == "function"]
        calls = self.model.tool_calls({f["name"]: f.get("parameters") for f in functions}, made)
        if not calls or body.get("tool_choice") == "none":
            text = {"type": "output_text", "text": self.model.answer(), "annotations": []}
            message = {"type": "message", "id": f"msg_{self.model.serial()}", "role": "assistant"}
            return [message | {"status": "completed", "content": [text]}]
        return [
            {
                "type": "function_call",
                "id": f"fc_{call.id}",
                "call_id": f"call_{call.id}",
                "name": call.name,
                "arguments": as_json(call.arguments),
                "status": "completed",
            }
            for call in calls
        ]

    def events(self, body: dict, reply: dict) -> Iterator[str]:
        for number, (kind, fields) in enumerate(response_events(reply)):
            event = {"type": f"response.{kind}", "sequence_number": number, **fields}
            yield f"event: {event['type']}\ndata: {as_json(event)}"

    def error(self, message: str) -> dict:
        return error(message)


def input_of(body: dict) -> list[dict]:
    if isinstance(body.get("input"), str):
        return [{"role": "user", "content": body["input"]}]
    return body.get("input") or []


def check_function_calls(items: list[dict]) -> None:
    waiting = set()
    for item in items:
        if item.get("type") == "function_call":
            waiting.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in waiting:
                raise Refusal(f"No tool call found for function call output {item['call_id']}.")
            waiting.remove(item["call_id"])
    if waiting:
        raise Refusal(f"No tool output found for function call {min(waiting)}.")


def item_blocks(item: dict) -> list[dict]:
    """Returns what the model sees of an item, in the same form however a client spells its text."""
    if "role" in item:
        blocks = blocks_of(item.get("content"))
    elif item["type"] == "function_call_output":
        blocks = [{"call_id": item["call_id"]}, *blocks_of(item["output"])]
    else:
        return [without(item, "id", "status")]
    return [
        {"type": "text", "text": block["text"], MARK: block.get(MARK)} if "text" in block else block
        for block in blocks
    ]


def response_events(reply: dict) -> Iterator[tuple[str, dict]]:
    begun = reply | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(reply["output"]):
        for kind, fields in item_events(item):
            yield kind, {"output_index": index, **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": reply}


def item_events(item: dict) -> Iterator[tuple[str, dict]]:
    place = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "output_item.added", {"item": item | {"arguments": "", "status": "in_progress"}}
        for piece in pieces(item["arguments"]):
            yield "function_call_arguments.delta", place | {"delta": piece}
        whole = {"name": item["name"], "arguments": item["arguments"]}
        yield "function_call_arguments.done", place | whole
        return
    if item["type"] == "reasoning":
        field, part_event, text_event = (
            "summary",
            "reasoning_summary_part",
            "reasoning_summary_text",
        )
        extra = {}
    else:
        field, part_event, text_event = "content", "content_part", "output_text"
        extra = {"logprobs": []}
    (part,) = item[field]
    place[f"{field}_index"] = 0
    yield "output_item.added", {"item": item | {field: []}}
    yield f"{part_event}.added", place | {"part": part | {"text": ""}}
    for piece in pieces(part["text"]):
        yield f"{text_event}.delta", place | extra | {"delta": piece}
    yield f"{text_event}.done", place | extra | {"text": part["text"]}
    yield f"{part_event}.done", place | {"part": part}
