"""`training_samples` against transformers' render of each start of a conversation.

For more shapes, and the later versions of each template too, set `TOKSEAM_SAMPLE_SEEDS` to 50, say.
"""

import copy
import json
import os
import re
import warnings
import zlib
from dataclasses import fields
from itertools import groupby

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, message_to_dict

from tests.core.chat.test_map_chat import AGENT, PLAIN, call, kept, own, say
from tests.core.chat.test_map_chat import by_byte as by_byte
from tests.core.chat.test_map_chat import still_clock as still_clock
from tests.support import corpus, quick, zoo
from tests.support.rendering import lines_run
from tests.support.shaped_chats import WORD, shaped_chat
from tests.support.stock_work import encoded_by
from tests.support.templates import QUICK, names, template
from tokseam import ChatMap, InputTooLarge, InvalidInput, StatefulTokenizer

pytestmark = pytest.mark.filterwarnings("ignore:The chat template has no place")
SEED_COUNT = int(os.environ.get("TOKSEAM_SAMPLE_SEEDS", "2"))
STOCK_TEMPLATES = [name for name in names() if "training" not in name]
if "TOKSEAM_SAMPLE_SEEDS" not in os.environ:
    STOCK_TEMPLATES = [name for name in STOCK_TEMPLATES if not re.search(r"_v\d+$", name)]
# One of Llama 3.1's templates ends every conversation with this, whether asked to or not.
ALWAYS_PROMPTED = "<|start_header_id|>assistant<|end_header_id|>\n\n"
CHATML = {"chat_template": template("qwen2_5")}


def trained(sample):
    """Each run of the mask: the index of its message, its start and its end."""
    position = 0
    pairs = zip(sample.assistant_mask, sample.message_indices, strict=True)
    for (is_masked, index), run in groupby(pairs):
        end = position + len(list(run))
        if is_masked:
            yield index, position, end
        position = end


def indices(samples):
    return [[index for index, _, _ in trained(sample)] for sample in samples]


def learnt(tok, samples):
    return [kept(tok, sample.ids, sample.assistant_mask) for sample in samples]


def check_prompts(stock, messages, samples, **options):
    for sample in samples:
        for index, start, _ in trained(sample):
            assert sample.ids[:start] == stock.apply_chat_template(
                messages[:index], add_generation_prompt=True, return_dict=False, **options
            )


def rendered(tok, messages, options, *, prompt=False):
    try:
        return tok.render_chat(messages, **options | {"add_generation_prompt": prompt})
    except InvalidInput:
        return None


def check_reply(tok, messages, options, index, prompt, reply):
    """Checks one trained reply against the renders that end before it and on it."""
    if index > 0:
        assert prompt == rendered(tok, messages[:index], options, prompt=True)
    written = rendered(tok, messages[: index + 1], options)
    written = written.removesuffix(ALWAYS_PROMPTED)
    own_words = [word[0] for word in WORD.finditer(written) if int(word[1]) == index]
    assert [word[0] for word in WORD.finditer(reply)] == own_words
    # GLM's replies gain the tag of the next turn, and Phi's earlier ones lack the closing EOS.
    if written.startswith(prompt):
        expected = written[len(prompt) :]
        assert reply in (expected, expected.removesuffix("</s>")) or (
            reply.startswith(expected) and reply[len(expected) :].count("<") == 1
        )
    else:
        assert any(written.endswith(text) for text in (reply, reply[: reply.rfind("<")]))


def check_samples(tok, messages, options):
    """Checks all that is promised, and returns how many replies were compared with the oracle."""
    before = copy.deepcopy(messages)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        samples = tok.training_samples(messages, **options)
    assert messages == before
    roles = [message["role"] for message in messages]
    seen, compared = [], 0
    for sample in samples:
        assert sample.counts == [sample.message_indices.count(at) for at in range(len(messages))]
        for index in set(sample.message_indices):
            assert set(map(int, WORD.findall(own(tok, sample, index)))) <= {index}
        runs = list(trained(sample))
        seen += dict.fromkeys(index for index, _, _ in runs)
        for index, start, end in runs:
            assert roles[index] == "assistant"
            # Normalizing may split or join a reply, and then no given start is its prompt.
            is_repeated = roles[max(index - 1, 0) : index + 2].count("assistant") > 1
            has_calls = "tool_calls" in messages[index]
            is_split = has_calls and len(WORD.findall(str(messages[index]))) > 1
            is_split &= sum(at == index for each in indices(samples) for at in each) > 1
            if not options["normalize"] or not (is_repeated or is_split):
                texts = tok.decode(sample.ids[:start]), tok.decode(sample.ids[start:end])
                check_reply(tok, messages, options, index, *texts)
                compared += 1

    texts = [tok.decode(sample.ids) for sample in samples]
    for number, text in enumerate(texts):
        assert not any(later.startswith(text) for later in texts[number + 1 :])
    if not options["normalize"]:
        assert len(seen) == len(set(seen))
    if not any("not trained" in str(each.message) for each in caught):
        said = [at for at, each in enumerate(messages) if f"SAID{at:02}" in str(each)]
        shown = [
            at for at in said if f"SAID{at:02}" in str(rendered(tok, messages[: at + 1], options))
        ]
        assert {at for at in shown if roles[at] == "assistant"} <= set(seen)
    return compared


def numbered(messages):
    return json.loads(
        json.dumps(messages)
        .replace("SAID", "SAID0")
        .replace("WHY", "WHY0")
        .replace("PATH", "PATH0")
    )


@pytest.mark.parametrize("name", quick.sample(STOCK_TEMPLATES, quick=QUICK))
def test_each_reply_follows_its_own_prompt_once(by_byte, name):
    tok = by_byte[1]
    first_seed = zlib.crc32(name.encode()) % 1000
    cases = [(numbered(PLAIN), {"normalize": True})]
    cases.append((numbered(AGENT), {"normalize": True, "tools": corpus.TOOLS}))
    cases += map(shaped_chat, range(first_seed, first_seed + SEED_COUNT))
    compared = 0
    for messages, given in cases:
        options = given | {"chat_template": template(name)}
        if rendered(tok, messages, options) is None:
            continue
        try:
            compared += check_samples(tok, messages, options)
        except InvalidInput:  # What garbles a shape for `map_chat` does so here too.
            with warnings.catch_warnings(action="ignore"), pytest.raises(InvalidInput):
                for count in range(1, len(messages) + 1):
                    tok.map_chat(messages[:count], **options)
    assert compared >= 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen2_5", [[2, 4, 6, 8]]),
        ("llama3_1", [[2, 4, 6, 8]]),
        ("qwen3", [[2, 4], [6, 8]]),
    ],
)
def test_the_fewest_samples(by_byte, name, expected):
    tok = by_byte[1]
    samples = tok.training_samples(AGENT, chat_template=template(name), tools=corpus.TOOLS)
    assert indices(samples) == expected


@pytest.mark.parametrize("name", ["smollm2", "llama3_1", "gemma3", "phi3", "qwen2_5"])
def test_a_template_that_keeps_its_turns_gives_what_map_chat_does(by_byte, name):
    tok, options = by_byte[1], {"chat_template": template(name)}
    assert tok.training_samples(PLAIN, **options) == [tok.map_chat(PLAIN, **options)]


def test_labels_are_the_masked_ids_and_no_field(tok):
    (sample,) = tok.training_samples(PLAIN[:2])
    start = sample.assistant_mask.index(1)
    assert sample.labels == [-100] * start + sample.ids[start:].tolist()
    assert type(sample.labels) is list and len(fields(ChatMap)) == 4


def test_what_follows_the_last_reply_is_left_out(tok):
    (sample,) = tok.training_samples(PLAIN[:3], add_generation_prompt=True)
    assert sample.ids == tok.encode_chat(PLAIN[:2]) and sample.counts[2] == 0
    assert tok.training_samples(PLAIN[:1]) == []


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("key", ["weight", "loss_mask"])
def test_a_message_of_weight_0_is_context(tok, key, normalize):
    source = "{% for m in messages %}{{ m|tojson }}<|im_end|>{% endfor %}"
    options = {"chat_template": source, "normalize": normalize}
    (plain,) = tok.training_samples(PLAIN, **options)
    for weights, expected in [((1, 0, 0, 1), [[3]]), ((None, 1.0, None, False), [[1]])]:
        messages = [{**each, key: weight} for each, weight in zip(PLAIN, weights, strict=True)]
        samples = tok.training_samples(messages, **options)
        assert indices(samples) == expected
        assert samples[0].ids == plain.ids[: len(samples[0].ids)]
    assert tok.training_samples([{**each, key: 0} for each in PLAIN], **options) == []


@pytest.mark.parametrize(
    "reply",
    [
        AIMessage("No.", additional_kwargs={"weight": 0}),
        AIMessage("No.", weight=0),
        message_to_dict(AIMessage("No.", additional_kwargs={"loss_mask": 0})),
        dumpd(AIMessage("No.", additional_kwargs={"weight": 0})),
        {"message": say("assistant", "No.", weight=0)},
        {"weight": 0, "payload": say("assistant", "No.")},
    ],
)
def test_a_weight_is_found_wherever_a_format_keeps_its_extra_fields(tok, reply):
    messages = [PLAIN[0], reply, *PLAIN[2:]]
    assert indices(tok.training_samples(messages, normalize=True, **CHATML)) == [[3]]


@pytest.mark.parametrize("reply", [{"from": "gpt", "value": "Hi."}, say("model", "Hi.")])
def test_a_row_in_another_format_does_not_vanish_silently(tok, reply):
    source = "{% for m in messages %}{{ m.content }}{% endfor %}"
    with pytest.warns(RuntimeWarning, match='no message has the role "assistant"'):
        assert tok.training_samples([PLAIN[0], reply], chat_template=source) == []
    assert tok.training_samples(PLAIN[:1], chat_template=source) == []


def test_weights_follow_the_given_messages_through_normalizing(tok):
    use = {"type": "tool_use", "id": "a", "name": "read_file", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Empty."}
    messages = [
        say("user", "Read it."),
        say("assistant", [use]),
        say("user", [result, {"type": "text", "text": "Well?"}]),
        say("assistant", "No idea.", weight=0),
        say("user", "Think."),
        say("assistant", "It is empty."),
    ]
    assert indices(tok.training_samples(messages, normalize=True, **CHATML)) == [[1, 5]]


def test_context_is_not_trained_by_being_joined_to_a_reply(tok):
    messages = [*PLAIN[:2], say("assistant", "Wrong.", weight=0), *PLAIN[2:]]
    with pytest.warns(RuntimeWarning, match="neither is trained"):
        samples = tok.training_samples(messages, normalize=True, chat_template=template("gemma3"))
    assert indices(samples) == [[4]]


def test_bad_input_is_refused(stock, tok):
    with pytest.raises(InvalidInput, match=r"weight of messages\[1\] is 0.5"):
        tok.training_samples([PLAIN[0], {**PLAIN[1], "weight": 0.5}])
    with pytest.raises(InvalidInput, match="continue_final_message"):
        tok.training_samples(PLAIN, continue_final_message=True)
    with pytest.raises(InvalidInput, match="is empty"):
        tok.training_samples([])
    with pytest.raises(InvalidInput, match="must alternate"):
        tok.training_samples([PLAIN[0], *PLAIN], chat_template=template("gemma3"))
    with pytest.raises(InvalidInput, match="draws at random"):
        tok.training_samples(PLAIN, chat_template="{{ [1]|random }}{{ messages }}")
    with pytest.raises(InputTooLarge):
        StatefulTokenizer(stock, max_chars=20).training_samples(PLAIN)


def test_glm_stops_on_the_tag_of_the_next_turn_and_the_last_reply_has_none(by_byte):
    tok, options = by_byte[1], {"chat_template": template("glm4moe")}
    with pytest.warns(RuntimeWarning, match="no stop token"):
        tok.training_samples(AGENT, **options)
    samples = tok.training_samples([*AGENT, say("user", "")], **options)
    stops = [[text[text.rfind("<") :] for text in each] for each in learnt(tok, samples)]
    assert stops == [["<|observation|>", "<|user|>"]] * 2

    until_call = [PLAIN[0], say("assistant", "", tool_calls=[call(1)])]
    with pytest.warns(RuntimeWarning, match="or an empty tool message if it is a call"):
        tok.training_samples(until_call, **options)
    samples = tok.training_samples([*until_call, say("tool", "")], **options)
    assert learnt(tok, samples)[0][0].endswith("<|observation|>")


@pytest.mark.parametrize("name", ["deepseek_r1_distill_v2", "deepseekv3_v2", "deepseekv3_v5"])
@pytest.mark.parametrize("normalize", [False, True])
def test_reasoning_that_the_template_cuts_from_the_last_reply_is_warned_of(tok, name, normalize):
    messages = [PLAIN[0], say("assistant", "<think>\nSay <b>.\n</think>\n\nHi.")]
    with pytest.warns(RuntimeWarning, match="cuts the reasoning out of a reply"):
        tok.training_samples(messages, chat_template=template(name), normalize=normalize)
    for keeping in ("qwen3", "qwen2_5", "deepseek_r1_distill_training"):
        samples = tok.training_samples(messages, chat_template=template(keeping))
        assert "Say <b>." in learnt(tok, samples)[0][0]


def test_a_reply_that_takes_two_turns_is_warned_of(tok):
    options = {"chat_template": template("llama3_1"), "normalize": True}
    results = [say("tool", "Done.", tool_call_id=call(n)["id"]) for n in (1, 2)]
    asking = say("assistant", "", tool_calls=[call(1), call(2)])
    tok.training_samples([PLAIN[0], asking, *results], **options)  # A result follows each call.
    for reply in (asking, say("assistant", "Let me look.", tool_calls=[call(1)])):
        with pytest.warns(RuntimeWarning, match="learns to stop after the first"):
            tok.training_samples([PLAIN[0], reply], **options)


def test_a_reply_that_does_not_fit_the_prompts_mode_is_warned_of(by_byte):
    tok = by_byte[1]
    with pytest.warns(RuntimeWarning, match="prompt opens a thought"):
        tok.training_samples(PLAIN, chat_template=template("deepseek_r1_distill"))
    with pytest.warns(RuntimeWarning, match="switched reasoning off"):
        tok.training_samples(AGENT, chat_template=template("qwen3"), enable_thinking=False)


def test_a_reply_that_cannot_be_prompted_for_is_warned_of(tok):
    messages = [say("assistant", "Welcome."), *PLAIN]
    with pytest.warns(RuntimeWarning, match="not trained"):
        samples = tok.training_samples(messages, chat_template=template("qwen3_6"))
    assert indices(samples) == [[2], [4]]


@pytest.mark.parametrize(
    "vocabulary",
    quick.sample(["smollm2", "gpt2", "x_prefix", "qwen", "mistral_v1", "xlmr"], quick=["smollm2"]),
)
def test_no_token_straddles_the_end_of_a_prompt(vocabulary):
    stock = zoo.transformers(vocabulary)
    tok = StatefulTokenizer(stock, verify=1)
    texts = ["Say", "the thing", "é 你好 🙂", "\n\nthen", "more", " ing 🙂", "last", "tion"]
    messages = [say(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]
    for header in (": ", ":", "\n", "\n\n", " a"):
        source = (
            "{% for m in messages %}{{ m.role + header + m.content + eos_token }}{% endfor %}"
            "{% if add_generation_prompt %}{{ 'assistant' + header }}{% endif %}"
        )
        options = {"chat_template": source, "header": header}
        samples = tok.training_samples(messages, **options)
        check_prompts(stock, messages, samples, **options)
        assert sorted(at for each in indices(samples) for at in each) == [1, 3, 5, 7]
        assert all(sample.labels[-1] == stock.eos_token_id for sample in samples)
        assert tok.decode(samples[-1].ids).endswith(
            tok.decode(tok.encode_chat(messages, **options)).rpartition("assistant")[2]
        )
    assert tok.stats().mismatches == 0


def test_tools_may_be_a_string_of_json(tok):
    options = {"normalize": True, **CHATML}
    for tools in (corpus.TOOLS, [], None):
        expected = tok.training_samples(AGENT, tools=tools, **options)
        assert tok.training_samples(AGENT, tools=json.dumps(tools), **options) == expected
        assert tok.encode_chat(AGENT, tools=json.dumps(tools), **options) == expected[0].ids
        one_by_one = list(map(json.dumps, tools or ()))
        assert tok.training_samples(AGENT, tools=one_by_one, **options) == expected


@pytest.mark.parametrize(
    "reply",
    [
        say("assistant", [{"type": "tool_use", "id": "a", "name": "f", "input": {"box": None}}]),
        {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"box": None}}}]},
        {"role": "assistant", "function_call": {"name": "f", "arguments": {"a": [{"b": None}]}}},
    ],
)
def test_a_null_argument_is_warned_of_in_each_format(tok, reply):
    with pytest.warns(RuntimeWarning, match="argument that is null"):
        tok.training_samples([PLAIN[0], reply], normalize=True, **CHATML)


@pytest.mark.full_run
def test_a_row_that_arrow_has_padded(tok):
    import pyarrow

    def row(name, schema):
        parameters = {"type": "object", "properties": {name: schema}}
        function = {"name": "read_file", "description": "Read.", "parameters": parameters}
        asking = say("assistant", "", tool_calls=[call(1)], weight=1)
        asking["tool_calls"][0]["function"]["arguments"] = {name: "a"}
        messages = [PLAIN[0], asking, say("tool", "Done.", tool_call_id="call00001"), PLAIN[3]]
        return {"messages": messages, "tools": [{"type": "function", "function": function}]}

    def through_arrow():
        return pyarrow.Table.from_pylist(rows).to_pylist()

    rows = [row("default", {"type": "string"}), row("mode", {"type": "string", "enum": ["a"]})]
    rows.append(row("mode", {"type": "string"}))
    options = {"normalize": True, **CHATML}
    with pytest.warns(RuntimeWarning, match="argument that is null"):
        (sample,) = tok.training_samples(**through_arrow()[0], **options)
    assert '"mode": null' in learnt(tok, [sample])[0][0]

    for each in rows:
        function = each["messages"][1]["tool_calls"][0]["function"]
        function["arguments"] = json.dumps(function["arguments"])
    for given, padded in zip(rows, through_arrow(), strict=True):
        assert padded != given
        assert tok.training_samples(**padded, **options) == tok.training_samples(**given, **options)


def test_a_real_null_in_a_schema_stays(tok):
    schema = {"type": "object", "properties": {"a": {"default": None, "enum": ["x", None]}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    options = {"normalize": True, "tools": tools, **CHATML}
    assert tok.training_samples(PLAIN, **options)[0].ids == tok.encode_chat(PLAIN, **options)


@pytest.mark.parametrize("name", ["qwen2_5", "gemma3", "phi3"])
def test_the_work_is_linear_in_one_long_sample(stock, tok, name):
    options = {"chat_template": template(name)}

    def lines_for(count):
        messages = [say(("user", "assistant")[n % 2], f"Say {n}.") for n in range(count)]
        samples, lines = lines_run(tok.training_samples, messages, **options)
        assert indices(samples) == [list(range(1, count, 2))]
        check_prompts(stock, messages, samples, **options)
        return lines

    assert lines_for(160) < 2.2 * lines_for(80)


def test_text_that_samples_share_is_encoded_once(stock):
    tok, options = StatefulTokenizer(stock), {"chat_template": template("qwen3")}
    messages = [say(("user", "assistant")[n % 2], corpus.prose(n, 600)) for n in range(8)]
    tok.training_samples(PLAIN, **options)
    samples, lines = lines_run(tok.training_samples, messages, **options)
    assert len(samples) == 4
    check_prompts(stock, messages, samples, **options)
    assert lines < 6 * lines_run(stock.apply_chat_template, messages, **options)[1]
    assert 8 * 600 < encoded_by(tok.training_samples, messages, **options) < 1.5 * 8 * 600
