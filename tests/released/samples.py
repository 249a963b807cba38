"""Tiny tokenizers of our own, and one of each object that users can pickle."""

import warnings

import tiktoken
from tokenizers import Regex, Tokenizer, models
from tokenizers import pre_tokenizers as p

import tokseam

TEXT = "Order 2024 is on the shelf, by the other one. " * 40
MESSAGES = [{"role": "user", "content": "the shelf"}]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
HISTORY = [
    {"role": ("user", "assistant")[number % 2], "content": f"Order {number} is on the shelf."}
    for number in range(41)
]
NOWHERE = "http://127.0.0.1:9/v1"
TOOL = {"name": "count", "description": "Count.", "parameters": {"type": "object"}}


def encoding():
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"he": 256, b"the": 257}
    pattern, special = r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+", {"<|end|>": 258}
    return tiktoken.Encoding("tiny", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)


def backend(digits=r"\p{N}{1,3}"):
    merges = [("h", "e"), ("t", "he"), ("2", "4")]
    tokens = [*sorted(p.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges))
    split = p.Split(Regex(rf" ?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+|\s+"), "isolated")
    tokenizer.pre_tokenizer = p.Sequence([split, p.ByteLevel(False, use_regex=False)])
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return tokenizer


def pretrained(cls=None):
    from transformers import PreTrainedTokenizerFast

    cls = cls or PreTrainedTokenizerFast
    return cls(tokenizer_object=backend(), eos_token="<|im_end|>", chat_template=TEMPLATE)


def caught(call):
    try:
        call()
    except tokseam.TokseamError as error:
        return error


def window_memory():
    from llama_index.core.llms import ChatMessage

    from tokseam_llama_index import StableWindowMemory, TokseamTokenizer

    return StableWindowMemory.from_defaults(
        [ChatMessage(**message) for message in HISTORY],
        token_limit=400,
        tokenizer_fn=TokseamTokenizer(encoding()),
        step=0.5,
        system_prompt="Be brief.",
        tools=[TOOL],
    )


def remembered(memory):
    return memory.step, memory.system_prompt, memory.tools, memory.get_all(), memory.get()


def picklable():
    """By name: how to make the object, and what to ask of it."""
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.messages import convert_to_messages
    from llama_index.core import MockEmbedding

    import tokseam_langchain as lc
    import tokseam_llama_index as li

    def stateful():
        return tokseam.StatefulTokenizer(pretrained(), verify=0.5, memory_limit=10**6)

    def served(cls):
        return cls(model="m", base_url=NOWHERE, max_retries=0, tokenizer=pretrained())

    def used(embeddings, method):
        getattr(embeddings, method)([TEXT])
        return embeddings

    def encode(tokenizer):
        return list(tokenizer.encode(TEXT))

    def count(model):
        with warnings.catch_warnings(action="ignore"):
            return model.get_num_tokens_from_messages(convert_to_messages(MESSAGES))

    def bound_tools(model):
        with warnings.catch_warnings(action="ignore"):  # TEMPLATE never shows the tools.
            return model.bind_tools([TOOL]).kwargs

    def follow(handler):
        config = {"callbacks": [handler], "metadata": {"thread_id": "t"}}
        FakeListChatModel(responses=["Yes."]).invoke(TEXT, config)
        return handler.reports[0]

    def describe(error):
        return [cls.__name__ for cls in type(error).__mro__[:2]], error.args[0][:20]

    def trim(middleware):
        from langchain.agents.middleware import ModelRequest

        request = ModelRequest(model=fake, messages=convert_to_messages(HISTORY))
        return middleware.wrap_model_call(request, lambda trimmed: trimmed.messages)

    def shared_options():
        return li.TokseamTokenizer(pretrained(), verify=0.5, preload=[TEXT])

    fake, long = FakeListChatModel(responses=["a"]), {"max_tokens": 400, "prefix": "p: "}
    return {
        "ids": (lambda: stateful().encode(TEXT), list),
        "patch": (lambda: stateful().session().append(TEXT), tuple),
        "stats": (lambda: stateful().stats(), lambda stats: (stats.calls, stats.mismatches)),
        "error": (lambda: caught(lambda: stateful().encode(1)), describe),
        "model_error": (lambda: caught(lambda: served(lc.TokseamLLM).invoke("a")), describe),
        "stateful_tiktoken": (lambda: tokseam.StatefulTokenizer(encoding()), encode),
        "stateful_tokenizers": (lambda: tokseam.StatefulTokenizer(backend()), encode),
        "stateful_transformers": (stateful, lambda tok: tok.encode_chat(MESSAGES)),
        "dropin_tiktoken": (lambda: tokseam.accelerate(encoding()), encode),
        "dropin_transformers": (lambda: tokseam.accelerate(pretrained()), encode),
        "wrapped": (lambda: lc.wrap(fake), count),
        "wrapped_with_tokenizer": (lambda: lc.wrap(fake, pretrained()), count),
        "handler": (lambda: lc.TokseamCallbackHandler(pretrained(), ttl=60), follow),
        "report": (lambda: follow(lc.TokseamCallbackHandler(stateful())), vars),
        "chat_model": (
            lambda: served(lc.ChatTokseam),
            lambda model: (count(model), bound_tools(model)),
        ),
        "llm": (lambda: served(lc.TokseamLLM), lambda model: model.get_token_ids(TEXT)),
        "langchain_embeddings": (
            lambda: used(
                lc.LongTextEmbeddings(
                    DeterministicFakeEmbedding(size=4), tokenizer=backend(), **long
                ),
                "embed_documents",
            ),
            lambda embeddings: embeddings.embed_documents([TEXT]),
        ),
        "llama_index_embedding": (
            lambda: used(
                li.LongTextEmbedding(MockEmbedding(4), tokenizer=backend(), **long),
                "get_text_embedding_batch",
            ),
            lambda embedding: embedding.get_text_embedding(TEXT),
        ),
        "llama_index_tokenizer": (lambda: li.TokseamTokenizer(encoding()), encode),
        "llama_index_stateful": (lambda: li.TokseamTokenizer(stateful()), encode),
        # The first release has none of the rest.
        "llama_index_options": (shared_options, encode),
        "chat_map": (lambda: stateful().map_chat(HISTORY[:4]), vars),
        "middleware": (lambda: lc.StableWindowMiddleware(400, 0.5, encoding()), trim),
        "middleware_approximate": (lambda: lc.StableWindowMiddleware(99, 0.5, "approximate"), trim),
        "window_memory": (window_memory, remembered),
    }
