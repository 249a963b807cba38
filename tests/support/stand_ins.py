"""What a quick run uses for GPT-2 and SmolLM2, whose vocabularies come from the Hub.

Each has the real pipeline over the first 10,000 tokens of cl100k_base. Tests compare tokseam with
the stock tokenizer that they are given, so most do not depend on the vocabulary.
"""

from functools import cache

import tiktoken
from tiktoken_ext.openai_public import r50k_pat_str
from tokenizers import Tokenizer, decoders, pre_tokenizers, processors

from tests.support import templates, zoo

SIZE = 10_000
END = "<|endoftext|>"


@cache
def r50k_base() -> tiktoken.Encoding:
    return tiktoken.Encoding(
        "r50k_base", pat_str=r50k_pat_str, mergeable_ranks=_ranks(), special_tokens={END: SIZE}
    )


def gpt2() -> Tokenizer:
    tokenizer = _byte_level(END)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    return tokenizer


def smollm2() -> Tokenizer:
    tokenizer = _byte_level(END, "<|im_start|>", "<|im_end|>")
    digits = pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, tokenizer.pre_tokenizer])
    return tokenizer


def transformers(name: str):
    from transformers import PreTrainedTokenizerFast

    settings = {"bos_token": END, "eos_token": END, "model_max_length": 1024}
    if name == "smollm2":
        settings = {
            "bos_token": "<|im_start|>",
            "eos_token": "<|im_end|>",
            "pad_token": "<|im_end|>",
            "model_max_length": 8192,
            "chat_template": templates.template("smollm2"),
        }
    return PreTrainedTokenizerFast(tokenizer_object=zoo.load(name), unk_token=END, **settings)


def _ranks() -> dict[bytes, int]:
    whole = zoo.tiktoken("cl100k_base")._mergeable_ranks
    return {token: rank for token, rank in whole.items() if rank < SIZE}


def _byte_level(*special: str) -> Tokenizer:
    from tests.support.recipes import from_ranks

    ids = {text: SIZE + at for at, text in enumerate(special)}
    tokenizer = from_ranks(_ranks(), r50k_pat_str, ids)
    tokenizer.model.ignore_merges = False
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = None
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
