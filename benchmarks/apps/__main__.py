"""Run one app, a turn for each line of input, and print each turn's CPU time and digest.

    seq 4 | python -m benchmarks.apps li_chat buffer 80000
    seq 4 | tokseam run -m benchmarks.apps li_chat buffer 80000

The digest covers all that the turns so far returned, and what they sent to the model.
"""

import hashlib
import json
import sys
import time
import warnings
from importlib import import_module

from benchmarks.apps.setting import work_offline


def main(name: str, *arguments: str) -> None:
    work_offline()
    module = import_module(f"benchmarks.apps.{name}")
    warnings.simplefilter("ignore")  # After the import, as the frameworks add filters of their own.
    app = module.build(*arguments)
    digest = hashlib.sha256()
    print("ready", flush=True)
    for turn, _ in enumerate(sys.stdin):
        started = time.process_time()
        answer = app.turn(turn)
        seconds = time.process_time() - started
        digest.update(repr(answer).encode() + app.sent())
        print(json.dumps({"seconds": seconds, "digest": digest.hexdigest()[:16]}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
