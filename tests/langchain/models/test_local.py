"""The local backend on tiny random models of each kind of cache. The oracle is `generate`."""

import multiprocessing
import sys
import threading
from random import Random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support import zoo
from tokseam import InvalidInput, StatefulTokenizer, TokenIds
from tokseam_langchain._models.contract import Failure, GenerationRequest
from tokseam_langchain._models.local import Local

SHAPE = {
    "vocab_size": 1000,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "initializer_range": 0.3,  # Large enough for the context to decide each token.
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
}
WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
DYNAMIC = {"rope_type": "dynamic", "factor": 8.0, "rope_theta": 1e4}
REUSING = {
    "llama": {},
    "gpt2": {},
    "mistral": {"sliding_window": 8},
    "gemma3_text": WINDOWS,
    "gpt_oss": {**WINDOWS, "num_local_experts": 2, "num_experts_per_tok": 1},
}
PLAIN = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {},
    "qwen2": {"rope_parameters": DYNAMIC},
}
PROMPT = list(range(300, 320))


@pytest.fixture(scope="module")
def tok():
    return StatefulTokenizer(zoo.load("smollm2"))


def tiny(kind="llama"):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SHAPE, **{**REUSING, **PLAIN}[kind])
    return AutoModelForCausalLM.from_config(config).eval()


def stock(model, prompt, count=5):
    ids = torch.tensor([prompt])
    whole = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
    return whole[0, len(prompt) :].tolist()


def run(backend, prompt, **options):
    options = {"max_tokens": 5, "temperature": 0, **options}
    *pieces, finish = backend.stream(GenerationRequest(TokenIds(prompt), **options))
    return "".join(pieces), finish


def passes(model):
    """The ids of each forward pass from now on."""
    seen = []
    embeddings = model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].tolist()))
    return seen


@pytest.mark.parametrize("kind", [*REUSING, *PLAIN])
def test_replies_are_stock_as_the_prompt_grows_and_is_rewritten(kind, tok):
    model, random = tiny(kind), Random(kind)
    backend, seen, history = Local(model, tok, True), passes(model), []
    for keep in (0, None, None, 25, None, 3, 0):
        prompt = history[:keep] + random.choices(range(300, 1000), k=12)
        reply = stock(model, prompt)
        seen.clear()
        _, finish = run(backend, prompt)
        shared = min(len(history[:keep]), max(len(history) - 1, 0)) if kind in REUSING else 0
        assert seen == [prompt[shared:], *([id_] for id_ in reply[:-1])]
        assert (finish.cached_tokens, finish.output_tokens) == (shared, len(reply))
        history = prompt + reply


def test_the_same_prompt_again_runs_only_its_last_id(tok):
    backend = Local(tiny(), tok, True)
    first, (second, finish) = run(backend, PROMPT)[0], run(backend, PROMPT)
    assert (second, finish.cached_tokens) == (first, len(PROMPT) - 1)


@pytest.mark.parametrize(
    ("reuse", "extra", "cached"),
    [
        (False, {}, 0),
        (True, {"use_cache": False}, 0),
        (True, {"cache_implementation": "static"}, 0),
        (True, {"prompt_lookup_num_tokens": 2}, 0),
        (True, {"prefill_chunk_size": 7}, 19),
    ],
)
def test_other_ways_to_cache_give_the_same_reply(tok, reuse, extra, cached):
    backend = Local(tiny(), tok, reuse)
    first = run(backend, PROMPT)[0]
    second, finish = run(backend, PROMPT, extra=extra)
    assert (second, finish.cached_tokens) == (first, cached)


def test_a_checkpoint_that_asks_for_the_hybrid_cache_still_reuses(tok):
    model = tiny("gemma3_text")
    model.generation_config.cache_implementation = "hybrid"
    backend = Local(model, tok, True)
    first, (second, finish) = run(backend, PROMPT)[0], run(backend, PROMPT)
    assert (second, finish.cached_tokens) == (first, len(PROMPT) - 1)


def test_changed_weights_empty_the_cache(tok):
    model = tiny()
    backend = Local(model, tok, True)
    run(backend, PROMPT)
    with torch.no_grad():
        model.model.layers[0].self_attn.k_proj.weight.neg_()
    text, finish = run(backend, PROMPT)
    assert (text, finish.cached_tokens) == (tok.decode(stock(model, PROMPT)), 0)


def test_a_pass_that_fails_between_layers_leaves_no_half_filled_cache(tok):
    model = tiny()
    backend = Local(model, tok, True)
    first = run(backend, PROMPT)[0]
    hook = model.model.layers[1].register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(Failure, match="ZeroDivisionError"):
        run(backend, [*PROMPT, 500, 501])
    hook.remove()
    assert run(backend, PROMPT)[0] == first


def test_a_refused_prompt_runs_nothing_and_keeps_the_cache(tok):
    model = tiny()
    backend = Local(model, tok, True)
    run(backend, PROMPT)
    seen = passes(model)
    with pytest.raises(Failure, match=r"128 tokens.*holds 128"):
        run(backend, [400] * 128)
    with pytest.raises(InvalidInput, match="model's own tokenizer"):
        run(backend, [1000])
    with pytest.raises(InvalidInput, match="num_beams"):
        run(backend, PROMPT, extra={"num_beams": 2})
    assert not seen
    assert run(backend, PROMPT)[1].cached_tokens == len(PROMPT) - 1


@pytest.mark.parametrize("max_tokens", [None, 50])
def test_a_reply_ends_where_the_context_does(tok, max_tokens):
    _, finish = run(Local(tiny("gpt2"), tok, True), [400] * 125, max_tokens=max_tokens)
    assert (finish.reason, finish.output_tokens) == ("length", 3)


def test_an_end_token_is_counted_and_not_shown(tok):
    model = tiny()
    reply = stock(model, PROMPT)
    text, finish = run(Local(model, tok, True), PROMPT, extra={"eos_token_id": reply[4]})
    assert (text, finish.reason, finish.output_tokens) == (tok.decode(reply[:4]), "stop", 5)


def test_a_seed_repeats_a_sample_and_leaves_the_global_generator_alone(tok):
    backend = Local(tiny(), tok, True)
    state = torch.get_rng_state()
    one, again, other = (run(backend, PROMPT, temperature=1.5, seed=s)[0] for s in (1, 1, 2))
    assert one == again != other
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("is_async", [False, True])
async def test_closing_a_stream_ends_its_generation(tok, is_async):
    model, closed = tiny(), threading.Event()
    backend, seen = Local(model, tok, True), passes(model)
    model.register_forward_pre_hook(lambda *_: (len(seen) < 3 or closed.wait(60)) and None)
    request = GenerationRequest(TokenIds(PROMPT), max_tokens=100, temperature=0)
    if is_async:
        await anext(stream := backend.astream(request))
        await stream.aclose()
    else:
        next(stream := backend.stream(request))
        stream.close()
    closed.set()
    assert run(backend, PROMPT, max_tokens=1)[1].cached_tokens == len(PROMPT) - 1
    assert len(seen) <= 5


def test_a_stream_that_nobody_reads_holds_up_no_other(tok):
    backend = Local(tiny(), tok, True)
    stalled = backend.stream(GenerationRequest(TokenIds(PROMPT), max_tokens=5, temperature=0))
    first = next(stalled)
    text, _ = run(backend, PROMPT)
    assert first + "".join(list(stalled)[:-1]) == text


def test_no_thread_outlives_a_request_and_a_forked_child_can_generate(tok):
    backend, before = Local(tiny(), tok, True), set(threading.enumerate())
    expected = run(backend, PROMPT)[0]
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(run(backend, PROMPT)[0] != expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_kv_cache_of_one_adapter_is_not_used_for_another(tok):
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(target_modules=["k_proj", "v_proj"], init_lora_weights=False)
    model = get_peft_model(tiny(), config).eval()
    model.add_adapter("other", config)
    backend = Local(model.eval(), tok, True)
    run(backend, PROMPT)
    assert run(backend, PROMPT)[1].cached_tokens
    model.set_adapter("other")
    assert run(backend, PROMPT)[1].cached_tokens == 0
    with model.disable_adapter():
        assert run(backend, PROMPT)[1].cached_tokens == 0
