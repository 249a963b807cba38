"""Requests for `/tokenize`, and a comparison with vLLM's real front end, which needs no GPU.

    python -m tests.server.vllm_requests FOLDER [--record]     # the bin folder that has vllm

`--record` writes digests of vLLM's answers to the file from which the tests check ours.
"""

import hashlib
import json
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx

from tests.support import templates, zoo
from tests.support.vllm_front_end import FrontEnd

RECORDED = Path(__file__).parents[1] / "data/vllm_answers.json"
ECHO = (
    "{{ messages | tojson }}{{ tools | tojson }}{{ documents | tojson }}{{ add_generation_prompt }}"
    "{{ enable_thinking }}{{ reasoning_effort }}{{ greeting }}"
)
ECHO_PARTS = "{% for m in messages %}{% for p in m.content %}{% endfor %}{% endfor %}" + ECHO
# The real templates whose answers are recorded. The comparison itself takes them all.
RECORDED_FOR = ("smollm2", "qwen3", "qwen3_6", "llama3_1", "gemma3", "glm4moe", "gptoss")
SCHEMA = {"properties": {"city": {"type": "string", "description": "Its name."}}, "type": "object"}
SORTED = {
    "function": {"description": "Weather.", "name": "w", "parameters": SCHEMA},
    "type": "function",
}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(arguments='{"city": "Oslo"}', content=None, **more):
    call = {
        "id": "a1b2c3d4e",
        "type": "function",
        "function": {"name": "w", "arguments": arguments},
    }
    result = said("tool", "Snow.", tool_call_id="a1b2c3d4e")
    return [USER, said("assistant", content, tool_calls=[call], **more), result]


def text(words, kind="text"):
    return {"type": kind, kind if kind in ("thinking", "refusal") else "text": words}


USER, SYSTEM, REPLY = said("user", "Hello"), said("system", "Be brief."), said("assistant", "Hi")
CHATS = {
    "plain": {"messages": [SYSTEM, USER, REPLY, USER]},
    "no prompt": {"messages": [USER, REPLY], "add_generation_prompt": False},
    "lax": {"messages": [USER], "add_generation_prompt": 0, "add_special_tokens": "true"},
    "continued": {
        "messages": [USER, REPLY],
        "add_generation_prompt": False,
        "continue_final_message": True,
    },
    "parts": {"messages": [said("user", [text("One"), text(""), text("Two", "input_text")])]},
    "thinking part": {
        "messages": [USER, said("assistant", [text("Hm", "thinking"), text("Hi")]), USER]
    },
    "refusal part": {"messages": [USER, said("assistant", [text("No", "refusal")]), USER]},
    "refusal": {"messages": [USER, said("assistant", None, refusal="No"), USER]},
    "empty": {"messages": [said("user", "")]},
    "named": {"messages": [said("user", "Hello", name="ada")]},
    "developer": {"messages": [said("developer", "Be kind."), USER]},
    "developer later": {"messages": [SYSTEM, USER, REPLY, said("developer", "Be kind."), USER]},
    "system later": {"messages": [USER, REPLY, SYSTEM, USER]},
    "two users": {"messages": [USER, USER]},
    "sorted tool": {"messages": [USER], "tools": [SORTED]},
    "bare tool": {
        "messages": [USER],
        "tools": [{"type": "function", "function": {"name": "w", "strict": True}}],
    },
    "no tools": {"messages": [USER], "tools": []},
    "call": {"messages": calling(), "tools": [SORTED]},
    "call with text": {"messages": calling(content="Looking."), "tools": [SORTED]},
    "call with no arguments": {"messages": calling(""), "tools": [SORTED]},
    "no calls": {"messages": [USER, said("assistant", "Hi", tool_calls=[]), USER]},
    "reasoning": {"messages": calling(reasoning="Hm."), "tools": [SORTED]},
    "reasoning_content": {"messages": calling(reasoning_content="Hm."), "tools": [SORTED]},
    "result in parts": {
        "messages": [
            *calling()[:2],
            said("tool", [text("Alpha"), text("Beta")], tool_call_id="a1b2c3d4e"),
        ]
    },
    "broken arguments": {"messages": calling('{"city": "Os')},
    "variables": {
        "messages": [USER],
        "chat_template_kwargs": {"enable_thinking": False, "greeting": "Yo"},
    },
    "prompt in variables": {
        "messages": [USER],
        "chat_template_kwargs": {"add_generation_prompt": False},
    },
    "tools in variables": {"messages": [USER], "chat_template_kwargs": {"tools": [SORTED]}},
    "tokenize in variables": {"messages": [USER], "chat_template_kwargs": {"tokenize": False}},
    "effort": {"messages": [USER], "reasoning_effort": "low"},
    "no effort": {"messages": [USER], "reasoning_effort": "none"},
    "documents": {"messages": [USER], "documents": [{"title": "A", "text": "B"}]},
    "unknown field": {"messages": [USER], "temperature": 0, "mm_processor_kwargs": {}},
}
OTHERS = {
    "prompt": ("/tokenize", {"prompt": "Hello <|im_end|> 你好", "return_token_strs": 1}),
    "empty prompt": ("/tokenize", {"prompt": ""}),
    "lax prompt": ("/tokenize", {"prompt": "a", "add_special_tokens": "no"}),
    "prompt and messages": ("/tokenize", {"prompt": "a", "messages": [USER]}),
    "no messages": ("/tokenize", {"messages": []}),
    "other model": ("/tokenize", {"prompt": "a", "model": "other"}),
    "ids": ("/detokenize", {"tokens": [19556, 2, 17097]}),
    "lax ids": ("/detokenize", {"tokens": ["19556", 2.0, True]}),
    "no ids": ("/detokenize", {"tokens": []}),
    "unknown id": ("/detokenize", {"tokens": [10**6]}),
}
# Where vLLM leaves out something that it was sent. We keep it, or refuse.
ON_PURPOSE = ("broken arguments", "reasoning_content", "prompt and messages", "unknown id")


def requests(names):
    yield from ((f"{name}: ", *request) for name, request in OTHERS.items())
    sources = {"echo": ECHO, "echo parts": ECHO_PARTS} | {n: templates.template(n) for n in names}
    for family, source in sources.items():
        # Some templates write today's date.
        source = source.replace("strftime_now(", '"2025-01-01".format(')
        for name, body in CHATS.items():
            yield f"{name}: {family}", "/tokenize", {**body, "chat_template": source}


def answer_of(client, route, body):
    """A digest of the answer, or None for a refusal."""
    response = client.post(route, json=body)
    if response.status_code != 200:
        return None
    return hashlib.sha256(json.dumps(response.json(), sort_keys=True).encode()).hexdigest()[:8]


def said_in(client, body):
    """Which of the requests' texts the prompt holds."""
    tokens = client.post("/tokenize", json=body).json().get("tokens", [])
    prompt = client.post("/detokenize", json={"tokens": tokens}).json()["prompt"]
    texts = [
        "Hello",
        "Hi",
        "One",
        "Two",
        "Hm",
        "No",
        "Oslo",
        "Snow",
        "Looking",
        "brief",
        "kind",
        "Alpha",
        "Beta",
    ]
    return {text for text in texts if re.search(rf"\b{text}\b", prompt)}


def main(folder, record=None):
    from tests.server.service import Service

    trusting, answers, alike, differing = "--trust-request-chat-template", {}, 0, []
    fuller = 0
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
        vllm = FrontEnd([str(Path(folder, "vllm"))], [trusting], log, stack)
        ours = stack.enter_context(Service(zoo.SMOL, trusting)).client()
        vllm.wait()
        theirs = httpx.Client(base_url=f"http://127.0.0.1:{vllm.port}", trust_env=False, timeout=60)
        for name, route, body in requests(RECORDED_FOR if record else templates.names()):
            answers[name] = expected = answer_of(theirs, route, body)
            if expected and not name.startswith(ON_PURPOSE):
                if answer_of(ours, route, body) == expected:
                    alike += 1
                elif said_in(ours, body) - said_in(theirs, body):
                    answers[name], fuller = None, fuller + 1
                else:
                    differing.append(name)
    print(f"{alike} answers are alike, and in {fuller} ours has text that vLLM's lacks.")
    print(f"{len(differing)} differ otherwise.", *differing, sep="\n")
    if record:
        RECORDED.write_text(json.dumps(answers, indent=0) + "\n")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main(*sys.argv[1:])
