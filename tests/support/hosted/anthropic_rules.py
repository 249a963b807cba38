"""What Anthropic requires of the order of messages, and of tool calls and their results."""

from typing import NamedTuple

from tests.support.hosted.ledger import Refusal
from tests.support.hosted.prompts import blocks_of, without

SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search", "advisor", "mcp_")


class Message(NamedTuple):
    role: str
    blocks: list[dict]
    cleared: bool = False  # This system message was for one turn only, and that turn is over.


def is_server_tool(tool: dict) -> bool:
    return (tool.get("type") or "").startswith(SERVER_TOOLS)


def plain(block: dict) -> dict:
    """Returns a block without its breakpoint and without the fields that restate a default."""
    block = without(block, "cache_control")
    for key, default in (("caller", {"type": "direct"}), ("is_error", False), ("citations", [])):
        if block.get(key) == default:
            del block[key]
    if block.get("type") == "tool_result":
        inner = blocks_of(block.get("content") or None)
        block["content"] = parsed([plain(each) for each in inner])
    elif (block.get("type") or "").endswith("_tool_result"):
        block["content"] = parsed(block["content"])
    return block


def parsed(value: object) -> object:
    """Sorts the fields at every depth and drops the null ones. A tool's result has a fixed shape,
    so the order in which a client writes its fields does not reach the model."""
    if isinstance(value, dict):
        return {key: parsed(value[key]) for key in sorted(value) if value[key] is not None}
    if isinstance(value, list):
        return [parsed(each) for each in value]
    return value


def read_messages(body: dict) -> list[Message]:
    """Checks the messages, and joins neighbours that have the same role, as Anthropic does."""
    sent = body["messages"]
    if not sent or sent[0]["role"] != "user":
        raise Refusal("messages: The first message must use the 'user' role.")
    check_text(blocks_of(body.get("system") or None), "system")
    last_asked = max(at for at, message in enumerate(sent) if message["role"] == "user")
    messages: list[Message] = []
    for at, message in enumerate(sent):
        role, blocks = message["role"], blocks_of(message.get("content"))
        if role not in ("user", "assistant", "system"):
            raise Refusal(f"messages.{at}: Unexpected role '{role}'.")
        if not blocks and not message.get("output_config"):
            raise Refusal(f"messages.{at}: All messages must have non-empty content.")
        check_text(blocks, f"messages.{at}")
        if messages and messages[-1].role == role != "system":
            messages[-1].blocks.extend(blocks)
        else:
            cleared = message.get("clear_at") == "next_user_message" and at < last_asked
            messages.append(Message(role, list(blocks), cleared))
    check_client_calls(messages)
    return messages


def check_text(blocks: list[dict], place: str) -> None:
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        raise Refusal(f"{place}: Text content blocks must be non-empty.")


def check_client_calls(messages: list[Message]) -> None:
    """Requires the message after tool calls to begin with their results, and to have no others."""
    waiting: list[str] = []
    seen = set()
    for message in [*messages, Message("user", [])]:
        results = [b["tool_use_id"] for b in message.blocks if b["type"] == "tool_result"]
        if unexpected := set(results) - set(waiting):
            raise Refusal(
                f"Unexpected tool_use_id in tool_result blocks: {sorted(unexpected)}. Each must "
                "have a corresponding tool_use block in the previous message."
            )
        leading = all(block["type"] == "tool_result" for block in message.blocks[: len(results)])
        if sorted(results) != sorted(waiting) or not leading:
            raise Refusal(
                f"Each tool_use of {waiting} needs one tool_result block immediately after."
            )
        waiting = [block["id"] for block in message.blocks if block["type"] == "tool_use"]
        if seen.intersection(waiting):
            raise Refusal("tool_use ids must be unique.")
        seen.update(waiting)


def unfinished_server_calls(messages: list[Message]) -> list[dict]:
    """Checks the server's calls, and returns those whose results the reply has to give.

    A call that was made beside a client's tool gets its result in the next assistant message.
    """
    waiting: dict[str, dict] = {}
    for message in messages:
        if message.role != "assistant":
            continue
        overdue = set(waiting)
        for block in message.blocks:
            if block["type"] in ("server_tool_use", "mcp_tool_use"):
                waiting[block["id"]] = block
            elif block["type"].endswith("_tool_result"):
                if block["tool_use_id"] not in waiting:
                    raise Refusal(f"A {block['type']} block has no server_tool_use before it.")
                del waiting[block["tool_use_id"]]
        calls_client = any(block["type"] == "tool_use" for block in message.blocks)
        may_wait = calls_client or message is messages[-1]
        if overdue.intersection(waiting) or (waiting and not may_wait):
            raise Refusal(f"The server_tool_use {min(waiting)} has no corresponding result block.")
    return list(waiting.values())


class Tools:
    """Follows which tools the model has, from the start of a conversation to its end.

    Anthropic accepts an old call to a tool that a request does not mention. So such a call is
    refused only if its name is in `ever_added`, the tools that system messages have defined.
    """

    def __init__(self, declared: list[dict], ever_added: set[str]) -> None:
        self.ever_added = ever_added
        self.known = {tool["name"]: tool for tool in declared if "name" in tool}
        self.available = {
            name: tool for name, tool in self.known.items() if not tool.get("defer_loading")
        }
        self.shown = set(self.available)

    def follow(self, block: dict) -> list[dict]:
        """Applies one block, and returns the deferred definitions that it puts in the prompt."""
        names = []
        match block:
            case {"type": "tool_use", "name": name} if name not in self.available:
                if name in self.known or name in self.ever_added:
                    raise Refusal(f"The tool '{name}' is not available where it is called.")
            case {"type": "tool_addition", "tool": {"definition": {"name": name} as tool}}:
                self.known[name] = self.available[name] = tool
                self.shown.add(name)
                self.ever_added.add(name)
            case {"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}}:
                names = [name]
            case {"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}}:
                self._definition(name)
                self.available.pop(name, None)
            case {"type": "tool_result", "content": list(inner)}:
                names = [each["tool_name"] for each in inner if each["type"] == "tool_reference"]
            case {"type": "tool_search_tool_result", "content": {"tool_references": found}}:
                names = [each["tool_name"] for each in found]
        self.available.update({name: self._definition(name) for name in names})
        loaded = [self.known[name] for name in names if name not in self.shown]
        self.shown.update(names)
        return loaded

    def client_schemas(self) -> dict[str, dict | None]:
        tools = self.available.items()
        return {name: tool.get("input_schema") for name, tool in tools if not is_server_tool(tool)}

    def _definition(self, name: str) -> dict:
        if name not in self.known:
            raise Refusal(f"The tool reference '{name}' names no tool that is defined there.")
        return self.known[name]
