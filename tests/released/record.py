"""Writes the fixtures of the release that is installed: python -m tests.released.record FOLDER"""

import pickle
import sys
from pathlib import Path

import tokenizers

import tokseam
from tests.released import samples
from tests.released.surface import surface
from tokseam_llama_index import TokseamTokenizer


def record(folder):
    (folder / "surface.txt").write_text("\n".join(surface()) + "\n")
    (folder / "pickles").mkdir()
    for name, (make, _) in samples.picklable().items():
        (folder / f"pickles/{name}.pickle").write_bytes(pickle.dumps(make()))
    # Format 1's release took options beside a StatefulTokenizer, and ignored them.
    ignoring = TokseamTokenizer(tokseam.StatefulTokenizer(samples.encoding()), engine="fast")
    (folder / "pickles/ignored_options.pickle").write_bytes(pickle.dumps(ignoring))
    # And its fast engine saved wrong ids under the second of these patterns.
    store = folder / "fast-store"
    for name, digits in (("right", r"\p{N}{1,3}"), ("wrong", r"\p{N}{1,3}+")):
        with tokseam.StatefulTokenizer(samples.backend(digits), engine="fast", store=store) as tok:
            tok.encode(samples.TEXT)
            with tok.session(name) as session:
                session.append(samples.TEXT)
            (store / f"{name}.snapshot").write_bytes(session.snapshot())
    (store / "tokenizers-version").write_text(tokenizers.__version__)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
