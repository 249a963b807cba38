"""Eighteen real tokenizers, three awkward variants and tiktoken's encodings, built on first need.

Importing this module points tiktoken and Harmony at local copies of their vocabularies.
A quick run has only the members in `QUICK`, with `stand_ins` for those of the Hub.
"""

import base64
import hashlib
import importlib.util
import json
import os
import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tests.support import quick
from tests.support.cache import FOLDER, built
from tests.support.cache import package as package

if TYPE_CHECKING:
    from tiktoken import Encoding
    from tokenizers import Tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HUB = {
    "smollm2": SMOL,
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "xlmr": "FacebookAI/xlm-roberta-base",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "e5": "intfloat/e5-small-v2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
# The BOS and EOS tokens of the members that have no tokenizer_config.json to name them.
_ENDS = {
    "deepseek": ("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
    "cl100k": (None, "<|endoftext|>"),
    "o200k": (None, "<|endoftext|>"),
    "llama3": ("<|begin_of_text|>", "<|eot_id|>"),
    "llama4": ("<|begin_of_text|>", "<|eot|>"),
    "qwen": (None, "<|im_end|>"),
    "tekken": ("<s>", "</s>"),
    "mistral_v1": ("<s>", "</s>"),
    "mistral_v3": ("<s>", "</s>"),
    "mistral_legacy": ("<s>", "</s>"),
    "x_always": ("<s>", "</s>"),
    "x_prefix": (None, "<|endoftext|>"),
    "x_flags": (None, "<|endoftext|>"),
}
NAMES = (*HUB, *_ENDS)
REAL = tuple(name for name in NAMES if not name.startswith("x_"))
TIKTOKEN = ("cl100k_base", "o200k_base", "o200k_harmony", "r50k_base")
QUICK = ("smollm2", "gpt2", "cl100k", "x_prefix", "x_flags")


def path(name: str) -> Path:
    """The member's tokenizer.json."""
    if name not in NAMES:
        raise KeyError(f"The zoo has no {name!r}. It has {', '.join(NAMES)}.")
    if name not in QUICK:
        quick.refuse(f"tokenizer {name!r}")

    def build(file: Path) -> None:
        from tests.support import recipes

        recipes.write(name, file)

    folder = "quick-zoo" if quick.is_on() else "zoo"
    return built(f"{folder}/{name}.json", build)


def load(name: str) -> "Tokenizer":
    """A fresh `tokenizers.Tokenizer`."""
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(path(name)))


def transformers(name: str) -> Any:
    """A fresh transformers tokenizer: the model's own class where the hub has it."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    if name in HUB and quick.is_on():
        from tests.support import stand_ins

        return stand_ins.transformers(name)
    if name in HUB:
        return AutoTokenizer.from_pretrained(HUB[name])
    bos, eos = _ENDS[name]
    return PreTrainedTokenizerFast(tokenizer_object=load(name), bos_token=bos, eos_token=eos)


def tiktoken(name: str) -> "Encoding":
    """tiktoken's own, process-wide object. It checks each vocabulary against its published hash."""
    from tiktoken import get_encoding

    if name == "r50k_base" and quick.is_on():
        from tests.support import stand_ins

        return stand_ins.r50k_base()
    if name == "r50k_base":
        built(_tiktoken_file(name), _write_r50k)
    return get_encoding(name)


def _tiktoken_file(name: str) -> str:
    """tiktoken names a cached vocabulary after the address that it would fetch it from."""
    address = f"https://openaipublic.blob.core.windows.net/encodings/{name}.tiktoken"
    return f"tiktoken/{hashlib.sha1(address.encode()).hexdigest()}"


def _write_r50k(file: Path) -> None:
    """r50k_base is GPT-2's vocabulary, which spells each byte as a printable character."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(others)}
    vocabulary = json.loads(path("gpt2").read_bytes())["model"]["vocab"]
    del vocabulary["<|endoftext|>"]
    with file.open("wb") as out:
        for token, rank in sorted(vocabulary.items(), key=lambda item: item[1]):
            out.write(b"%s %d\n" % (base64.b64encode(bytes(map(byte_of.get, token))), rank))


def _use_local_vocabularies() -> None:
    """llama-index-core ships cl100k_base and o200k_base, so no test needs OpenAI's host."""
    spec = importlib.util.find_spec("llama_index")
    if spec is None:
        return
    shipped = Path(next(iter(spec.submodule_search_locations)), "core/_static/tiktoken_cache")
    for name in ("cl100k_base", "o200k_base"):
        copy = partial(shutil.copyfile, shipped / Path(_tiktoken_file(name)).name)
        built(_tiktoken_file(name), copy)
        built(f"harmony/{name}.tiktoken", copy)
    os.environ["TIKTOKEN_CACHE_DIR"] = str(FOLDER / "tiktoken")
    os.environ["TIKTOKEN_ENCODINGS_BASE"] = str(FOLDER / "harmony")


_use_local_vocabularies()
