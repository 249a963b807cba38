"""Follows the README in an environment that has only what its install line brings.

python -m tests.install.readme FOLDER     # an empty one
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.pages import commands, program

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
SHORT_HISTORY = ["--questions", "5", "--budget", "8000"]


def main(folder):
    environment = Path(folder, "environment")
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, environment], check=True)
    variables = {name: value for name, value in os.environ.items() if "OPENAI" not in name}
    variables.pop("PYTHONPATH", None)
    variables["VIRTUAL_ENV"] = str(environment)

    def run(*command, cwd=ROOT):
        subprocess.run(command, cwd=cwd, env=variables, check=True, stdout=subprocess.DEVNULL)

    (install,) = commands(README, "pip install")
    run("uv", "--quiet", *shlex.split(install))
    # llama-index-core ships tiktoken's vocabularies, so nothing is asked of OpenAI's host.
    (shipped,) = environment.glob("lib/*/site-packages/llama_index/core/_static/tiktoken_cache")
    variables["TIKTOKEN_CACHE_DIR"] = str(shipped)
    # The second step is the first without its flags, so it needs no package that the first lacks.
    report, _, window = commands(README, "tokseam ")
    for step in report, window:
        run(environment / "bin/tokseam", *shlex.split(step)[1:], *SHORT_HISTORY)
    run(environment / "bin/python", "-I", "-c", program(README), cwd=folder)
    print("README: its examples run")


if __name__ == "__main__":
    main(sys.argv[1])
