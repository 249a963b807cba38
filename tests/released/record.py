"""Writes the fixtures of the release that is installed: python -m tests.released.record FOLDER"""

import json
import pickle
import sys
from pathlib import Path

import redis

from tests.released import samples
from tests.released.surface import surface
from tests.support import servers, zoo
from tokseam import StatefulTokenizer

TEXT = "".join(
    f"user: What is {number} doubled? 谢谢。\nassistant: It is {2 * number}, naïvely. 🙂\n"
    for number in range(40)
)


def record(folder):
    folder.mkdir()
    (folder / "surface.txt").write_text("\n".join(surface()) + "\n")
    (folder / "pickles").mkdir()
    for name, (make, _) in samples.picklable().items():
        (folder / f"pickles/{name}.pickle").write_bytes(pickle.dumps(make()))
    (folder / "text.txt").write_bytes(TEXT.encode())
    (folder / "snapshot.bin").write_bytes(fill_store(folder / "store"))
    with servers.Redis() as server, redis.Redis.from_url(server.url) as client:
        fill_store(server.url)
        hashes = {
            key.decode(): {field.hex(): value.hex() for field, value in client.hgetall(key).items()}
            for key in client.scan_iter()
        }
    (folder / "redis.json").write_text(json.dumps(hashes, indent=1, sort_keys=True))


def fill_store(location):
    """Saves three sessions, one of them edited under two tokenizers, and returns its snapshot."""
    with StatefulTokenizer(zoo.tiktoken("o200k_base"), store=location) as tok:
        tok.encode(TEXT)
        with tok.session("../chat/ünï") as session:
            session.append("A front that is dropped. " + TEXT[:1500])
    with StatefulTokenizer(zoo.tiktoken("cl100k_base"), store=location) as tok:
        tok.session("empty").save()
        with tok.session("untrusted", split_special_tokens=True) as session:
            session.append("<|endoftext|>")
        with tok.session("../chat/ünï") as session:
            session.append(TEXT[1500:])
            session.save()
            session.update(TEXT)
        return session.snapshot()


if __name__ == "__main__":
    record(Path(sys.argv[1]))
