"""The main job, as scripts/test-install runs it in a fresh environment with one extra or none."""

import subprocess
import sys
import sysconfig
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import tokseam

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURNS = [f"Step {n}: read src/part_{n * 7}.py, which has {n * n} lines.\n" * 8 for n in range(40)]
ROLES = ("user", "assistant")
PACKAGES = ("tokseam", "tokseam_langchain", "tokseam_llama_index", "tokseam_server")


def base(store):
    from transformers import AutoTokenizer

    reference, text = AutoTokenizer.from_pretrained(MODEL), ""
    with tokseam.StatefulTokenizer(reference, store=store) as tok, tok.session("chat") as session:
        for turn in TURNS:
            text += turn
            session.append(turn)
            assert tok.encode(text) == session.ids == reference.encode(text, verbose=False)
        assert tok.stats().chars_encoded < 3 * len(text)
        messages = [{"role": "user", "content": text}]
        assert tok.encode_chat(messages) == reference.apply_chat_template(messages)["input_ids"]
    reference.backend_tokenizer.save(f"{store}/tokenizer.json")
    resume = (
        "import sys, tokseam\n"
        "tok = tokseam.StatefulTokenizer.from_pretrained(sys.argv[1], store=sys.argv[2])\n"
        "print(tok.session('chat', create=False).ids.tolist(), tok.stats().chars_encoded)"
    )
    assert output(sys.executable, "-c", resume, MODEL, store) == f"{session.ids.tolist()} 0"
    command = Path(sysconfig.get_path("scripts"), "tokseam")
    assert "incremental" in output(command, "check", f"{store}/tokenizer.json")


def langchain(store):
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.messages import convert_to_openai_messages, trim_messages
    from transformers import AutoTokenizer

    from tokseam_langchain import wrap

    def plain(messages):
        chat = convert_to_openai_messages(messages)
        return len(reference.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])

    reference = AutoTokenizer.from_pretrained(MODEL)
    model = wrap(FakeListChatModel(responses=["ok"]), tokenizer=reference, store=store)
    history = [(ROLES[n % 2], turn) for n, turn in enumerate(TURNS)]
    kept = trim_messages(history, max_tokens=2000, token_counter=model)
    assert 0 < len(kept) < len(history) and model.invoke(kept).content == "ok"
    assert model.get_num_tokens_from_messages(kept) == plain(kept) <= 2000


def llama_index(store):
    from llama_index.core import Settings
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.core.node_parser import SentenceSplitter

    from tokseam_llama_index import TokseamTokenizer

    history = [ChatMessage(role=ROLES[n % 2], content=turn) for n, turn in enumerate(TURNS)]
    stock = ChatMemoryBuffer.from_defaults(history, token_limit=2000).get()
    chunks = SentenceSplitter(chunk_size=256).split_text("".join(TURNS))
    Settings.tokenizer = TokseamTokenizer(store=store)
    assert SentenceSplitter(chunk_size=256).split_text("".join(TURNS)) == chunks
    assert ChatMemoryBuffer.from_defaults(history, token_limit=2000).get() == stock
    assert 0 < len(stock) < len(history)


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def main(extra):
    site = Path(sysconfig.get_path("purelib"))
    assert Path(tokseam.__file__).is_relative_to(site)
    assert all((site / package / "py.typed").exists() for package in PACKAGES)
    assert version("tokseam") == tokseam.__version__
    assert find_spec("torch") is None
    assert bool(find_spec("langchain_core")) == (extra == "langchain")
    assert bool(find_spec("llama_index")) == (extra == "llama-index")
    job = {"base": base, "langchain": langchain, "llama-index": llama_index}[extra]
    package = import_module("tokseam" if job is base else f"tokseam_{job.__name__}")
    for name in package.__all__:
        getattr(package, name)
    job(f"store-{extra}")
    print(f"{extra}: the main job runs")


if __name__ == "__main__":
    main(sys.argv[1])
