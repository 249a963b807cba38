"""`map_chat` against trl's training templates, whose `{% generation %}` tags are the oracle."""

import re
import runpy
from contextlib import suppress

import pytest
from transformers.utils import chat_template_utils

from tests.support import corpus, quick, zoo
from tests.support.cache import ROOT
from tests.support.rendering import StillClock, lines_run
from tests.support.templates import QUICK, names, template, with_own_chat
from tokseam import InvalidInput, StatefulTokenizer

pytestmark = pytest.mark.filterwarnings("ignore:The chat template has no place")
# Only some templates give this warning. The tests of it below say which.
MAY_STRIP = pytest.mark.filterwarnings("ignore:The chat template strips the reasoning")
TAG = re.compile(r"\{%(-?)\s*(end)?generation\s*(-?)%\}")
# Their tags put a space or a newline at a reply's edge on the other side.
OTHER_EDGES = {"llava_next", "qwen3_5_think", "qwen3_6", "qwen3_8", "qwen3_thinking_2507"}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(number):
    function = {"name": "read_file", "arguments": {"path": f"PATH{number}"}}
    return {"id": f"call{number:05}", "type": "function", "function": function}


AGENT = [
    say("system", "SAID0"),
    say("user", "SAID1"),
    say("assistant", "", reasoning_content="WHY2", tool_calls=[call(2)]),
    say("tool", "SAID3", tool_call_id="call00002"),
    say("assistant", "SAID4", reasoning_content="WHY4"),
    say("user", "SAID5"),
    say("assistant", "", reasoning_content="WHY6", tool_calls=[call(6)]),
    say("tool", "SAID7", tool_call_id="call00006"),
    say("assistant", "SAID8", reasoning_content="WHY8"),
]
PLAIN = [say(("user", "assistant")[n % 2], f"SAID{n}") for n in range(4)]
PARTS = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in PLAIN]


@pytest.fixture(autouse=True)
def still_clock(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", StillClock)


@pytest.fixture(scope="module")
def by_byte():
    """A token for each byte, so that none straddles a boundary."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    stock = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    return stock, StatefulTokenizer(stock)


def shown(tok, ids, keep):
    """The text, with « and » around what is kept."""
    runs = re.finditer("0+|1+", "".join(str(int(each)) for each in keep))
    texts = [(run[0][0], tok.decode(ids[run.start() : run.end()])) for run in runs]
    return "".join(f"«{text}»" if kept == "1" else text for kept, text in texts)


def kept(tok, ids, keep):
    return re.findall("«(.*?)»", shown(tok, ids, keep), re.DOTALL)


def own(tok, found, index):
    return "".join(kept(tok, found.ids, [at == index for at in found.message_indices]))


def untagged(source):
    return TAG.sub(lambda tag: f"{{%{tag[1]} {tag[2] or ''}with {tag[3]}%}}", source)


def check_texts_go_to_their_messages(tok, messages, found):
    text, written = tok.decode(found.ids), "".join(kept(tok, found.ids, found.assistant_mask))
    for index, message in enumerate(messages):
        for word in re.findall(r"(?:SAID|WHY|PATH)\d", str(message)):
            assert own(tok, found, index).count(word) == text.count(word), word
            assert written.count(word) == text.count(word) * (message["role"] == "assistant"), word
    assert found.counts == [found.message_indices.count(at) for at in range(len(messages))]
    masked = {
        at for at, is_in in zip(found.message_indices, found.assistant_mask, strict=True) if is_in
    }
    assert {messages[at]["role"] for at in masked} <= {"assistant"} and -1 not in masked


@pytest.fixture(scope="module")
def outcomes():
    return {}


def is_mapped(tok, name):
    """None if it renders no tool conversation."""
    options = {"chat_template": template(name), "normalize": True, "tools": corpus.TOOLS}
    try:
        ids = tok.encode_chat(AGENT, add_generation_prompt=True, **options)
    except InvalidInput:
        return None
    try:
        found = tok.map_chat(AGENT, add_generation_prompt=True, **options)
    except InvalidInput as error:
        assert "cannot be mapped: " in str(error)
        return False
    assert found.ids == ids
    check_texts_go_to_their_messages(tok, AGENT, found)
    return "PATH2" in tok.decode(ids) or None


@MAY_STRIP
@pytest.mark.parametrize(
    "name", quick.sample([name for name in names() if "training" not in name], quick=QUICK)
)
def test_stock_template(by_byte, outcomes, name):
    outcomes[name] = is_mapped(by_byte[1], name)
    for messages in (PLAIN, PARTS):
        with suppress(InvalidInput):
            found = by_byte[1].map_chat(messages, chat_template=template(name))
            check_texts_go_to_their_messages(by_byte[1], messages, found)


@MAY_STRIP
@pytest.mark.full_run
def test_nine_in_ten_templates_with_tools_are_mapped(by_byte, outcomes):
    stock_names = [name for name in names() if "training" not in name]
    found = {n: outcomes[n] if n in outcomes else is_mapped(by_byte[1], n) for n in stock_names}
    mapped, refused = ([n for n in found if found[n] is kind] for kind in (True, False))
    print(len(mapped), "are mapped, and not", refused)
    assert len(mapped) >= 9 * len(refused) and len(mapped) > 50


@MAY_STRIP
@pytest.mark.parametrize(
    "name", quick.sample([name for name in names() if "training" in name], quick=["qwen3_training"])
)
def test_the_mask_is_that_of_the_tags(by_byte, name):
    (stock, tok), compared = by_byte, 0
    for messages, tools in ((AGENT, corpus.TOOLS), (PLAIN, None), (PARTS, None)):
        # With thinking off, these tags leave out reasoning that the messages do hold.
        thinks = name.startswith(("laguna", "qwen3_5_nothink")) and messages is AGENT
        options = {"tools": tools, **({"enable_thinking": True} if thinks else {})}
        try:
            right = stock.apply_chat_template(
                messages,
                **options,
                chat_template=template(name),
                return_dict=True,
                return_assistant_tokens_mask=True,
            )
        except Exception:
            continue
        if name == "deepseekv3_training" and messages is AGENT:  # A second call gets no header.
            with pytest.raises(InvalidInput, match="does not begin as"):
                tok.map_chat(messages, chat_template=untagged(template(name)), **options)
            continue
        found = tok.map_chat(messages, chat_template=untagged(template(name)), **options)
        assert found.ids == right["input_ids"]
        ours, theirs = (
            shown(tok, found.ids, m) for m in (found.assistant_mask, right["assistant_masks"])
        )
        if name.removesuffix("_training") in OTHER_EDGES:
            ours, theirs = (
                re.sub(r"«(\s*)(.*?)(\s*)»", r"\1«\2»\3", t, flags=re.DOTALL)
                for t in (ours, theirs)
            )
        assert ours == theirs
        compared += 1
        if messages is PLAIN:
            break
    assert compared


def test_qwen3_rewrites_earlier_turns(tok):
    with pytest.warns(RuntimeWarning, match="strips the reasoning"):
        found = tok.map_chat(AGENT[4:], chat_template=template("qwen3"), add_generation_prompt=True)
    assert own(tok, found, 0) == "<|im_start|>assistant\nSAID4<|im_end|>\n"
    assert own(tok, found, -1) == "<|im_start|>assistant\n"
    last = "<think>\nWHY8\n</think>\n\nSAID8<|im_end|>\n"
    assert kept(tok, found.ids, found.assistant_mask)[::2] == ["SAID4<|im_end|>\n", last]


@pytest.mark.parametrize(
    ("name", "reply", "normalize"),
    [
        ("qwen3", say("assistant", "Yes", reasoning_content="Yes"), False),
        ("qwen3", say("assistant", "<think>Hm.</think>Yes"), False),
        ("qwen3", say("assistant", [{"type": "thinking", "thinking": "Hm."}]), True),
        ("gptoss", say("assistant", "Yes", thinking="Hm."), False),
        ("glm4moe", say("assistant", "Yes", reasoning_content="Hm."), True),
    ],
)
def test_stripped_reasoning_is_warned_of(by_byte, name, reply, normalize):
    options = {"chat_template": template(name), "normalize": normalize}
    by_byte[1].map_chat([*PLAIN[:3], reply], **options)  # The last reply keeps its reasoning.
    with pytest.warns(RuntimeWarning, match="strips the reasoning.*training_samples") as caught:
        by_byte[1].map_chat([PLAIN[0], reply, PLAIN[0], reply, *PLAIN[2:]], **options)
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["qwen3_training", "smollm2"])
def test_reasoning_that_is_always_or_never_written_is_not_warned_of(by_byte, name, recwarn):
    by_byte[1].map_chat(AGENT, chat_template=template(name))
    assert not recwarn.list


@pytest.mark.parametrize("name", ["deepseekv4_1_flash", "deepseekv4_1_flash_1017"])
def test_deepseek_adds_a_turn_to_hold_the_tools(by_byte, name):
    tok = by_byte[1]
    found = tok.map_chat(AGENT[1:5], chat_template=template(name), tools=corpus.TOOLS)
    assert "## Tools" in own(tok, found, -1)
    assert kept(tok, found.ids, found.assistant_mask)[1].startswith("WHY4</think>SAID4<")


def test_gemma_writes_results_in_the_replys_iteration(by_byte):
    messages = [*AGENT[1:3], {**AGENT[3], "content": ""}, AGENT[4]]
    found = by_byte[1].map_chat(messages, chat_template=template("gemma4"))
    assert own(by_byte[1], found, 2).startswith("response:read_file{")
    assert kept(by_byte[1], found.ids, found.assistant_mask)[0].endswith("<|tool_response>")


def test_glm_ends_a_turn_by_opening_the_next(by_byte):
    found = by_byte[1].map_chat(PLAIN, chat_template=template("glm4moe"))
    assert kept(by_byte[1], found.ids, found.assistant_mask)[0].endswith("SAID1<|user|>")


def test_mistral_moves_the_system_text(by_byte):
    messages = [say("system", "Rules"), *PLAIN]
    found = by_byte[1].map_chat(messages, chat_template=template("mistral"))
    assert own(by_byte[1], found, 0) == "Rules"
    assert own(by_byte[1], found, -1) == "<s>"


def test_a_default_system_prompt_is_the_templates(tok):
    found = tok.map_chat(PLAIN)
    assert own(tok, found, 0) == "<|im_start|>user\nSAID0<|im_end|>\n"
    assert "You are a helpful AI assistant" in own(tok, found, -1)


def test_indices_are_those_of_the_given_messages(by_byte):
    tok = by_byte[1]
    use = {"type": "tool_use", "id": "a", "name": "f", "input": {"path": "PATH3"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "SAID4"}
    joined = [say("system", "SAID0"), say("user", "SAID1"), say("user", "SAID2"), PLAIN[3]]
    split = [
        *joined[:3],
        say("assistant", [use]),
        say("user", [result, {"type": "text", "text": "SAID5"}]),
    ]
    for name, messages in (("gemma", joined), ("qwen3", split), ("mistral_medium_3_5", split)):
        found = tok.map_chat(messages, chat_template=template(name), normalize=True)
        check_texts_go_to_their_messages(tok, messages, found)


@pytest.mark.parametrize("kind", ["tokenizers", "tiktoken"])
def test_a_token_goes_by_its_last_character(kind):
    is_tiktoken = kind == "tiktoken"
    tok = StatefulTokenizer.load("cl100k_base" if is_tiktoken else zoo.path("smollm2"))
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    source += "{% if add_generation_prompt %}assistant: {% endif %}"
    messages = [say("user", "é 語 🦜"), say("assistant", "Yes"), say("user", "So")]
    found = tok.map_chat(messages, chat_template=source)
    assert kept(tok, found.ids, found.assistant_mask) == [" Yes\n"]
    assert own(tok, found, 0) == "user: é 語 🦜\n"


def test_one_dict_at_two_places_and_a_continued_message(tok):
    messages = [PLAIN[0], PLAIN[1], PLAIN[0], PLAIN[1]]
    found = tok.map_chat(messages, continue_final_message=True)
    assert found.ids == tok.encode_chat(messages, continue_final_message=True)
    assert kept(tok, found.ids, found.assistant_mask) == ["SAID1<|im_end|>\n", "SAID1"]
    assert found.counts[0] == found.counts[2]


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages|map(attribute='content')|join(' ') }}",
        "{% set t %}{% for m in messages %}{{ m.content }}{% endfor %}{% endset %}{{ t }}",
        "{% for m in messages[::2] %}{{ m.content }}"
        "{{ messages[2 * loop.index - 1].content }}{% endfor %}",
        "{% for m in messages %}{{ m.role }}"
        "{{ loop.previtem.content if loop.previtem }}{% endfor %}",
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}Assistant:{% endif %}",
        "{% for m in messages %}{{ m.content }}{{ [1]|random }}{% endfor %}",
    ],
)
def test_what_cannot_be_mapped_is_refused(tok, source):
    with pytest.raises(InvalidInput, match="cannot be mapped: "):
        tok.map_chat(PLAIN, chat_template=source)


def test_a_tokenizer_with_its_own_rendering_is_refused():
    with pytest.raises(InvalidInput, match="code of its own"):
        StatefulTokenizer(with_own_chat([])).map_chat(PLAIN)


@MAY_STRIP
@pytest.mark.full_run
@pytest.mark.parametrize("name", ["qwen3", "gemma4", "gptoss"])
def test_the_work_is_linear(tok, name):
    short, long = (
        lines_run(tok.map_chat, AGENT[1:] * n, chat_template=template(name))[1] for n in (8, 32)
    )
    assert long < 4.5 * short


@pytest.mark.full_run
def test_the_example_labels_only_the_replies(capsys):
    runpy.run_path(str(ROOT / "examples/fine_tuning_sample.py"))["main"](None)
    call_, answer = re.findall("Learnt: (.*)", capsys.readouterr().out)
    assert call_.startswith("""'{"name": "look\"""")
    assert answer == repr("Twelve boxes of screws.<|im_end|>\n")
