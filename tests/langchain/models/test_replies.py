"""Each family's format is found from its chat template, and its replies are read back."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import zoo
from tokseam import InvalidInput
from tokseam.extension import resolve
from tokseam_langchain._models.formats import ReplyFormat
from tokseam_langchain._models.replies import BrokenCall, ParsedText, ParsedToolCall

PROPERTIES = {
    "code": {"type": "string", "description": "Source."},
    "times": {"type": "integer", "description": "Repeats."},
    "flags": {"type": "array", "items": {"type": "string"}, "description": "Flags."},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES}
TOOLS = [
    {"type": "function", "function": {"name": "run", "description": ".", "parameters": PARAMETERS}}
]
ARGUMENTS = {"code": "  if (a) {b}; {c} 你好 42", "times": 2, "flags": ["x"]}
ASKED = [{"role": "user", "content": "Run it."}]
FAMILIES = ("qwen2_5", "qwen3", "llama3_", "gptoss", "glm", "gemma4", "nemotron", "laguna")
FAMILIES += ("mistral_large", "mistral_medium", "lfm2_2_5")
FOLDER = zoo.package("trl") / "chat_templates"
KNOWN = sorted(
    file.stem
    for file in FOLDER.glob("*.jinja")
    if file.stem.startswith(FAMILIES)
    and "training" not in file.stem
    and file.stem not in ("qwen2_5_vl", "llama3_1_v2")  # These two write no tool calls.
)


@cache
def source():
    tokenizer = zoo.transformers("smollm2")
    ends = "<|eot_id|> <|eom_id|> <|python_tag|> <|end|> <|return|> <|call|> </s>"
    tokenizer.add_tokens(ends.split(), special_tokens=True)
    tokenizer.eos_token = "</s>"
    return tokenizer


@cache
def resolved():
    return resolve(source())


def options(name):
    return {"chat_template": (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")}


@cache
def format_of(name):
    return ReplyFormat.find(resolved(), None, options(name))


def render(name, messages, **more):
    return resolved().render_chat(messages, tools=TOOLS, normalize=True, **options(name), **more)


@cache
def prompt_of(name):
    return render(name, ASKED, add_generation_prompt=True)


def read(name, pieces, *, cut_short=False, tools=TOOLS, prompt=None, format_=None):
    reader = (format_ or format_of(name)).reader(prompt or prompt_of(name), tools)
    parts = [part for piece in pieces for part in reader.feed(piece)]
    parts += reader.finish(cut_short=cut_short)
    texts = [part for part in parts if isinstance(part, ParsedText)]
    return (
        "".join(text.text for text in texts if text.is_reasoning),
        "".join(text.text for text in texts if not text.is_reasoning),
        [part for part in parts if not isinstance(part, ParsedText)],
    )


@pytest.mark.parametrize("name", KNOWN)
def test_a_forced_call_is_finished_as_the_template_writes_it_and_read_back(name):
    function = {"name": "run", "arguments": ARGUMENTS}
    call = {"id": "a1b2c3d4e", "type": "function", "function": function}
    whole = render(name, [*ASKED, {"role": "assistant", "content": "", "tool_calls": [call]}])
    for chosen in (["run"], ["run", "other"]):
        begun = format_of(name).with_call_begun(prompt_of(name), chosen)
        tail = begun[begun.rindex("Run it.") :]
        reply = whole[whole.index(tail) + len(tail) :]
        assert read(name, reply, prompt=begun)[2] == [ParsedToolCall("run", ARGUMENTS)]


@pytest.mark.parametrize("name", ["smollm2", "gemma3", "phi4", "llama3", "olmo3_instruct"])
def test_no_format_is_claimed_for_a_template_whose_calls_it_cannot_read(name):
    assert format_of(name) is None


RUN, RUN_2 = ParsedToolCall("run", {"times": 1}), ParsedToolCall("run", {"times": 2})
HERMES = '<tool_call>\n{"name": "run", "arguments": {"times": %d}}\n</tool_call>'
LLAMA = '{"name": "run", "parameters": {"times": %d}}'
ANALYSIS = "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant"
REPLIES = [
    ("qwen3", "<think>\nHmm.\n</think>\n\nOne\n\n two.<|im_end|>", ("Hmm.", "One\n\n two.", [])),
    ("qwen3", "<think>\n\n</think>\n\nWrite <think> so.", ("", "Write <think> so.", [])),
    ("qwen3", f"Wait.\n{HERMES % 1}\n{HERMES % 2}", ("", "Wait.", [RUN, RUN_2])),
    ("qwen3", "a < b <tool", ("", "a < b <tool", [])),
    ("qwen3", '<tool_call>{"name": "run"}</tool_call>', ("", "", [ParsedToolCall("run", {})])),
    ("qwen3_thinking_2507", "Hmm.\n</think>\n\nYes.", ("Hmm.", "Yes.", [])),
    ("llama3_1", 'Use {"name": "x"}.<|eot_id|>', ("", 'Use {"name": "x"}.', [])),
    ("llama3_1", LLAMA % 1, ("", "", [RUN])),
    ("llama3_1", f"<|python_tag|>{LLAMA % 1}<|eom_id|>", ("", "", [RUN])),
    ("llama3_1", f"{LLAMA % 1}; {LLAMA % 2}<|eot_id|>", ("", "", [RUN, RUN_2])),
    ("llama3_2", '{"type": "function", ' + LLAMA[1:] % 1, ("", "", [RUN])),
    (
        "gptoss",
        f"{ANALYSIS}<|channel|>final<|message|>Set to=x.<|return|>",
        ("Hmm.", "Set to=x.", []),
    ),
    ("gptoss", f"{ANALYSIS * 2}<|channel|>final<|message|>Yes.", ("Hmm.\nHmm.", "Yes.", [])),
    (
        "gptoss",
        f"{ANALYSIS}<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
        '<|channel|>commentary to=functions.run <|constrain|>json<|message|>{"times":1}',
        ("Hmm.", "Wait.", [RUN]),
    ),
    (
        "gptoss",
        ' to=functions.run<|channel|>commentary json<|message|>{"times":1}<|call|>',
        ("", "", [RUN]),
    ),
    ("gptoss", "No markers at all.", ("", "No markers at all.", [])),
    (
        "mistral_large_4",
        '[THINK]Hmm.[/THINK][TOOL_CALLS]run[ARGS]{"times": 1}[TOOL_CALLS]run[ARGS]{"times": 2}',
        ("Hmm.", "", [RUN, RUN_2]),
    ),
    ("glm5", "Hmm.</think>Yes.", ("Hmm.", "Yes.", [])),
    ("gemma4", "<|channel>thought\nHmm.<channel|>Yes.", ("Hmm.", "Yes.", [])),
    ("lfm2_2_5", "<|tool_call_start|>[run(times=1), run(times=2)]", ("", "", [RUN, RUN_2])),
]


@pytest.mark.parametrize(("name", "reply", "expected"), REPLIES)
@settings(max_examples=25)
@given(data=st.data())
def test_a_reply_reads_the_same_however_it_is_cut(name, reply, expected, data):
    # A special token always arrives whole.
    spans = [token.span() for token in format_of(name).reader("", None)._marker.finditer(reply)]
    free = [at for at in range(len(reply)) if not any(a < at < b for a, b in spans)]
    cuts = data.draw(st.just(free) | st.lists(st.sampled_from(free)).map(sorted))
    pieces = [reply[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert read(name, pieces) == expected


@pytest.mark.parametrize(
    "body", ["{oops}", "[1]", '{"name": 3}', '{"name": "run", "arguments": 3}', "[" * 5000]
)
def test_a_broken_call_is_reported_and_costs_nothing_around_it(body):
    reply = f"Wait.{HERMES % 1}<tool_call>{body}</tool_call>{HERMES % 2}"
    _, content, (first, broken, last) = read("qwen3", [reply])
    assert (content, first, last) == ("Wait.", RUN, RUN_2)
    assert isinstance(broken, BrokenCall) and broken.text == body


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("qwen3", '<tool_call>{"name": "run", "arguments": {"code": "rm -r /tm'),
        ("llama3_1", '{"name": "run", "parameters": {"code": "a}'),
        ("qwen3_coder", "<tool_call>\n<function=run>\n<parameter=times>\n1\n</parameter>\n<para"),
    ],
)
@pytest.mark.parametrize("cut_short", [True, False], ids=["token limit", "stop sequence"])
def test_a_call_that_was_cut_off_is_never_whole(name, reply, cut_short):
    (call,) = read(name, reply, cut_short=cut_short)[2]
    assert isinstance(call, BrokenCall)


def test_without_tools_what_looks_like_a_call_is_content():
    assert read("llama3_1", [LLAMA % 1], tools=None) == ("", LLAMA % 1, [])


@pytest.mark.filterwarnings("ignore:The chat template has no place for tools,")
def test_a_given_template_may_close_a_call_on_the_token_that_servers_leave_out():
    calls = {"open": "CALL(", "close": ")</s>", "content": "json"}
    template = {"start_anchor": "assistant\n", "fields": {"tool_calls": calls, "content": {}}}
    format_ = ReplyFormat.find(resolve(source()), template, {})
    reply = 'CALL({"name": "run", "arguments": {"times": 1}})'
    assert read("smollm2", reply, format_=format_) == ("", "", [RUN])
    assert read("smollm2", [reply, "</s>"], format_=format_) == ("", "", [RUN])
    with pytest.raises(InvalidInput, match="cannot be forced"):
        format_.with_call_begun(prompt_of("smollm2"), "run")


def test_a_malformed_response_template_is_named():
    with pytest.raises(InvalidInput, match=r"response_template.*start_anchor"):
        ReplyFormat.find(resolve(source()), {"fields": {"content": {}}}, {})
