"""Seeded conversations of every shape, in which each text names the message that holds it.

Message 3 says "SAID03", thinks "WHY03" and calls a tool with "PATH03".
"""

import random
import re

from tests.support import corpus

WORD = re.compile(r"(?:SAID|WHY|PATH)(\d\d)")
_USUAL_NEXT = {"system": "user", "user": "assistant", "assistant": "user", "tool": "assistant"}


def shaped_chat(seed):
    """Returns messages and the options for them. Any role may come first, or follow any other."""
    rng = random.Random(seed)
    disorder = rng.choice([0, 0.3, 0.6])
    has_tools, has_reasoning = rng.random() < 0.4, rng.random() < 0.5
    has_parts, has_empty_texts = rng.random() < 0.2, rng.random() < 0.3
    messages = []

    def add(role, **fields):
        content = f"SAID{len(messages):02}"
        is_only_calls = "tool_calls" in fields and rng.random() < 0.6
        if is_only_calls or (has_empty_texts and rng.random() < 0.3):
            content = ""
        if has_parts and role != "tool":
            content = [{"type": "text", "text": content}] * rng.choice([1, 1, 2])
        messages.append({"role": role, "content": content, **fields})

    role = rng.choice(["system", "user", "user", "assistant"])
    length = rng.randint(2, 7)
    while len(messages) < length:
        fields = {}
        if role == "assistant" and has_reasoning and rng.random() < 0.8:
            fields["reasoning_content"] = f"WHY{len(messages):02}"
        if role == "assistant" and has_tools and rng.random() < 0.6:
            fields["tool_calls"] = [_call(len(messages), n) for n in range(rng.choice([1, 1, 2]))]
        add(role, **fields)
        for call in fields.get("tool_calls", ()):
            role = "tool"
            add(role, tool_call_id=call["id"])
        role = _USUAL_NEXT[role]
        if rng.random() < disorder:
            role = rng.choice(["system", "user", "assistant"])

    options = {"normalize": rng.random() < 0.5, "tools": corpus.TOOLS if has_tools else None}
    if messages[-1]["role"] != "assistant":
        options["add_generation_prompt"] = rng.random() < 0.5
    return messages, options


def _call(message, number):
    function = {"name": "read_file", "arguments": {"path": f"PATH{message:02}"}}
    return {"id": f"call{message:03}{number:02}", "type": "function", "function": function}
