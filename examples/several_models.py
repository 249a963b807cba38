"""One stored conversation serves two models, and ids pass from one to the other through text.

Run it twice with the same folder: `python examples/several_models.py STORE`. On every turn, each
tokenizer encodes little more than what is new to it.
"""

import sys
import tempfile

from tokseam import StatefulTokenizer

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")


def main(store: str) -> None:
    tokenizers = [StatefulTokenizer.from_pretrained(model, store=store) for model in MODELS]
    for _ in range(3):
        for model, tok in zip(MODELS, tokenizers, strict=True):
            before = tok.stats().chars_encoded
            # The session holds text, so either model's tokenizer can open it and go on.
            with tok.session("stock-take") as session:
                shelf = len(session.text)
                counts = (f"Shelf {shelf + n} holds {n * 7 % 31} boxes." for n in range(200))
                session.append(f"{model}: {' '.join(counts)}\n")
            encoded = tok.stats().chars_encoded - before
            print(f"{model}: {len(session)} tokens, {encoded} of {len(session.text)} encoded")

    smol, gpt2 = tokenizers
    ids = smol.session("stock-take").ids
    converted = gpt2.encode(smol.decode(ids), add_special_tokens=False)
    assert converted == gpt2.session("stock-take").ids
    print(f"{len(ids)} ids of SmolLM2 are {len(converted)} ids of GPT-2")
    for tok in tokenizers:
        tok.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
