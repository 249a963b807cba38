"""Time to the first token of a conversation's tenth turn, beside stock ChatHuggingFace.

Run `python -m benchmarks.first_token`. The model is SmolLM2-135M-Instruct in float32.
"""

from collections import defaultdict

import torch
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from transformers import AutoModelForCausalLM, AutoTokenizer, logging, pipeline

from benchmarks.harness import median_ms, table, timed
from tests.support import corpus, zoo
from tokseam import StatefulTokenizer
from tokseam_langchain import ChatTokseam

CONVERSATIONS = 3
MESSAGE_CHARS = 400
STOCK, IDS, KV = "ChatHuggingFace", "ChatTokseam, reuse_kv_cache=False", "ChatTokseam"


def conversation(seed: int) -> list[dict[str, str]]:
    roles = ["system", *["user", "assistant"] * 9, "user"]
    return [
        {"role": role, "content": corpus.prose(100 * seed + at, MESSAGE_CHARS)}
        for at, role in enumerate(roles)
    ]


def main() -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    weights = AutoModelForCausalLM.from_pretrained(zoo.SMOL, dtype=torch.float32)
    reference = AutoTokenizer.from_pretrained(zoo.SMOL)
    one_token = {"max_new_tokens": 1, "do_sample": False, "return_full_text": False}
    pipe = pipeline("text-generation", weights, tokenizer=reference, **one_token)
    stock = ChatHuggingFace(
        llm=HuggingFacePipeline(pipeline=pipe, model_id=zoo.SMOL), tokenizer=reference
    )
    ours = {
        name: ChatTokseam(
            model=weights,
            tokenizer=StatefulTokenizer(reference),
            temperature=0,
            max_tokens=1,
            reuse_kv_cache=name == KV,
        )
        for name in (IDS, KV)
    }
    alone = StatefulTokenizer(reference)
    for model in (stock, *ours.values()):
        model.invoke("Warm up.")

    whole, encoding, prefilled = defaultdict(list), defaultdict(list), defaultdict(list)
    for seed in range(CONVERSATIONS):
        tenth, options = conversation(seed), {"add_generation_prompt": True}
        # The ninth turn leaves behind all that the earlier ones would.
        ours[KV].invoke(tenth[:-2])
        for tok in (alone, ours[IDS].tokenizer):
            tok.encode_chat(tenth[:-2], normalize=True, **options)

        seconds, ids = timed(reference.apply_chat_template, tenth, return_dict=False, **options)
        encoding[STOCK].append(seconds)
        seconds, our_ids = timed(alone.encode_chat, tenth, normalize=True, **options)
        assert our_ids == ids
        seconds_stock, expected = timed(stock.invoke, tenth)
        whole[STOCK].append(seconds_stock)
        prefilled[STOCK].append(len(ids))
        for name, model in ours.items():
            encoding[name].append(seconds)
            elapsed, reply = timed(model.invoke, tenth)
            usage = reply.usage_metadata
            assert (reply.content, usage["input_tokens"]) == (expected.content, len(ids))
            whole[name].append(elapsed)
            prefilled[name].append(len(ids) - usage["input_token_details"]["cache_read"])

    table(
        f"First token of the tenth turn (median of {CONVERSATIONS} conversations)",
        ["model", "messages to ids, ms", "ids prefilled", "first token, ms", "speed-up"],
        [
            [
                name,
                median_ms(encoding[name]),
                sorted(prefilled[name])[CONVERSATIONS // 2],
                median_ms(whole[name]),
                median_ms(whole[STOCK]) / median_ms(whole[name]),
            ]
            for name in (STOCK, IDS, KV)
        ],
    )


if __name__ == "__main__":
    main()
