"""Runs the stand-in until it is stopped, and prints its URL. The options are one JSON object:

python -m tests.support.hosted '{"calls": 2}'
"""

import json
import sys

from tests.support.hosted.options import Options
from tests.support.hosted.server import Server

if __name__ == "__main__":
    options = json.loads(sys.argv[1]) if len(sys.argv) > 1 else {}
    with Server(Options(**{"keep_bodies": False, **options})) as server:
        print(server.provider.url, flush=True)
        server.serve_forever()
