"""Edits to a conversation, and the work that Jinja does to render one."""

import copy
import sys
from datetime import datetime

from tokseam import InvalidInput

WORDS = ["a", " b ", "<think>c</think>d", "<tool_response>e</tool_response>", "", "é\n", "<b>"]


class StillClock(datetime):
    """Some templates write the time, which may tick between two renders."""

    @classmethod
    def now(cls):
        return cls(2031, 2, 3, 4, 5, 6)


def lines_run(call, *args, **options):
    """The call's result, and how many lines of compiled templates it ran."""
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return trace if frame.f_code.co_filename == "<template>" else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return call(*args, **options), lines
    finally:
        sys.settrace(before)


def check_same(stock, tok, messages, **options):
    """Whether it rendered. An error must be transformers' too, and so must a changed message."""
    theirs = _twin(messages)
    try:
        expected = stock.apply_chat_template(theirs, tokenize=False, **options)
    except Exception as refusal:
        expected = type(refusal), str(refusal)
    try:
        found = tok.render_chat(messages, **options)
    except InvalidInput as error:
        found = type(error.__cause__), str(error.__cause__)
    assert found == expected
    assert repr(messages) == repr(theirs)
    return isinstance(expected, str)


def _twin(value, copies=None):
    """A copy of the lists and dicts, in which the same ones are shared and all else is kept."""
    copies = {} if copies is None else copies
    if type(value) is list:
        return copies.setdefault(id(value), [_twin(item, copies) for item in value])
    if type(value) is dict:
        return copies.setdefault(id(value), {k: _twin(v, copies) for k, v in value.items()})
    return value


def exchange(random, form="tools"):
    """From a user's message to the answer, in a form: "tools", "json", "plain" or "parts"."""

    def say(role, **fields):
        text = f"{role} {random.randrange(10**6)}"
        if form != "parts":
            return {"role": role, "content": text} | fields
        return {"role": role, "content": [{"type": "text", "text": text}], **fields}

    messages = [say("user")]
    for _ in range(random.randrange(3) if form in ("tools", "json") else 0):
        id_, arguments = f"{random.getrandbits(36):09x}", {"path": "a.py", "line": 1}
        function = {"name": "read_file", "arguments": '{"a": 1}' if form == "json" else arguments}
        calls = [{"id": id_, "type": "function", "function": function}]
        messages.append(say("assistant", tool_calls=calls, reasoning_content="Hm.", content=""))
        messages.append(say("tool", tool_call_id=id_))
    return [*messages, say("assistant", reasoning_content=f"So {random.randrange(99)}.")]


def conversation(random, size, form="tools"):
    messages = []
    while len(messages) < size:
        messages += exchange(random, form)
    return messages


def first_form(stock, random, **options):
    """The richest form that the template takes."""
    for form in ("tools", "json", "plain", "parts"):
        try:
            stock.apply_chat_template(conversation(random, 16, form), tokenize=False, **options)
        except Exception:
            continue
        return form
    raise AssertionError("The template takes no form of conversation.")


def edits(random, steps, form="tools"):
    """One list of messages, changed in place between each two times that it is given."""
    messages, coming = conversation(random, 20, form), []
    if form != "parts" and random.random() < 0.5:
        messages.insert(0, {"role": "system", "content": "Rules."})
    for step in range(steps):
        yield messages
        kind, at = random.randrange(12) if step else 0, random.randrange(len(messages))
        if kind < 6 or len(messages) < 18:
            coming += conversation(random, 4 - len(coming), form)
            count = random.randint(1, 4)
            messages += coming[:count]
            del coming[:count]
        elif kind == 6:
            count = random.randint(1, 5)
            coming[:0] = messages[-count:]
            del messages[-count:]
        elif kind == 7:
            del messages[: next(n for n, m in enumerate(messages) if n > 1 and m["role"] == "user")]
        elif kind == 8 and form != "parts":
            messages[at]["content"] += random.choice(WORDS)
        elif kind == 9 and form == "tools":
            _retype(random, messages)
        elif kind == 10:
            messages[at].pop("reasoning_content", None)
        else:
            messages[:] = copy.deepcopy(messages)


def _retype(random, messages):
    """A change that `==` does not see."""
    for message in random.sample(messages, 4):
        for call in message.get("tool_calls", ()):
            arguments = call["function"]["arguments"]
            arguments["line"] = random.choice([1, 1.0, True])
            key = random.choice(list(arguments))
            arguments[key] = arguments.pop(key)
