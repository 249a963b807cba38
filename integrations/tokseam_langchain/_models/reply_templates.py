"""Describes how model families write reasoning and tool calls, as response templates.

A response template is transformers' inverse of a chat template. Its `start_anchor` is the text
after which the model's turn begins, and each of its `fields` says what opens and closes that part
of a reply, and how to parse what lies between.

None of these relies on seeing the token that ends a reply, since servers differ on whether they
send it.
"""

from typing import Any

Template = dict[str, Any]
CALLS = "tool_calls"  # The name of the field that holds them.
UNREADABLE = (ValueError, KeyError, RecursionError)  # What reading a malformed call raises.
LFM2_CALL = "<|tool_call_start|>"  # By this, a chat template is known to be LFM2's.

_CHATML = "<|im_start|>assistant\n"
_THINK = {"open_pattern": r"\A\s*<think>", "close": "</think>"}
# For a call whose name is captured by its opening pattern, and whose body is its arguments.
_NAMED = {"function": {"name": "{name}", "arguments": "{content}"}}


def _dialect(anchor: str | list[str], calls: Template, reasoning: Template = _THINK) -> Template:
    """Returns a template in which whatever is neither reasoning nor a call is content."""
    calls = {"content": "json", "transform": _NAMED, "repeats": True, **calls}
    fields = {"reasoning_content": reasoning, "tool_calls": calls, "content": {}}
    return {"start_anchor": anchor, "fields": fields}


def _tags(pattern: str) -> Template:
    """Describes arguments that are text between tags. The tool's schema gives them their types."""
    text = {"name": "text", "args": {"strip": False}}
    return {"content": "xml-inline", "content_args": {"tag_pattern": pattern, "value_parser": text}}


# <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>
_HERMES = _dialect(
    _CHATML,
    {"open": "<tool_call>", "close": "</tool_call>", "transform": {"function": "{content}"}},
)
# <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
_QWEN_TAGS = _dialect(
    _CHATML,
    {
        "open_pattern": r"<tool_call>\s*<function=(?P<name>[^\s>]+)>",
        "close": "</tool_call>",
        # One newline at each end is markup. Any other space is the value's, as in source code.
        **_tags(r"<parameter=(?P<key>[^\n>]+)>\n?(?P<value>.*?)\n?</parameter>"),
    },
)
# <tool_call>f<arg_key>x</arg_key><arg_value>1</arg_value></tool_call>
_GLM = _dialect(
    ["<|assistant|>", "<assistant>"],
    {
        "open_pattern": r"<tool_call>\s*(?P<name>[^\s<]+)",
        "close": "</tool_call>",
        **_tags(r"<arg_key>(?P<key>.*?)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>"),
    },
)
# {"name": "f", "parameters": {"x": 1}}
_LLAMA3 = _dialect(
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    {
        "open_pattern": r'(?:<\|python_tag\|>\s*)?\{\s*(?:"type":\s*"function",\s*)?'
        r'"name":\s*"(?P<name>[^"]+)",\s*"(?:parameters|arguments)":',
        # Nothing marks a call's end but the end of the reply, or the next call.
        "close_pattern": r'\}[\s;]*(?:<\|eot_id\|>|<\|eom_id\|>|\Z|(?=\{\s*"(?:name|type)"))',
    },
)
# [TOOL_CALLS]f[ARGS]{"x": 1}
_MISTRAL = _dialect(
    ["[/INST]", "[/TOOL_RESULTS]"],
    {
        "open_pattern": r"\[TOOL_CALLS\](?P<name>[^\s\[]+)\[ARGS\]",
        "close_pattern": r"(?=\[TOOL_CALLS\])|</s>\Z",
    },
    {"open": "[THINK]", "close": "[/THINK]"},
)
# <|tool_call>call:f{x:1}<tool_call|>
_GEMMA4 = _dialect(
    ["<|turn>model\n", "<tool_response|>"],
    {
        "open_pattern": r"<\|tool_call>call:(?P<name>[^\s{]+)",
        "close": "<tool_call|>",
        "content_args": {"string_delims": [['<|"|>'] * 2], "unquoted_keys": True},
    },
    {"open": "<|channel>thought", "close": "<channel|>"},
)
# <|tool_call_start|>[f(x=1)]<|tool_call_end|>
LFM2 = _dialect(
    _CHATML,
    {
        "open": LFM2_CALL,
        "close": "<|tool_call_end|>",
        "content": "python-call-list",
        "transform_each": True,
        "transform": {"function": {"name": "{name}", "arguments": "{arguments}"}},
    },
)

_ENDS = ["<|end|>", "<|return|>", "<|call|>"]
_HEADER_END = r"\s*(?:<\|constrain\|>)?\s*\w*<\|message\|>"
# to=functions.f<|channel|>commentary json<|message|>{"x": 1}<|call|>
_HARMONY: Template = {
    "start_anchor": "<|start|>assistant",
    "fields": {
        "reasoning_content": {"open": "<|channel|>analysis<|message|>", "close": _ENDS},
        "tool_calls": {
            # The recipient stands before the channel or after it.
            "open_pattern": r"to=(?:functions\.)?(?P<name>[^\s<]+)\s*(?:<\|channel\|>\w+)?"
            + _HEADER_END,
            "close": _ENDS,
            "content": "json",
            "transform": _NAMED,
            "repeats": True,
        },
        "content": {
            "open_pattern": r"<\|channel\|>(?:final|commentary)" + _HEADER_END,
            "close": _ENDS,
        },
    },
}

# `ReplyFormat.find` tries them in this order.
KNOWN_TEMPLATES = (_HERMES, _QWEN_TAGS, _GLM, _LLAMA3, _MISTRAL, _GEMMA4, LFM2, _HARMONY)
