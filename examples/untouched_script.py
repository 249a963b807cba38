"""A chat loop that knows nothing of tokseam. It drops old messages to stay within a budget.

python examples/untouched_script.py
tokseam run --report examples/untouched_script.py     # the same output, in less time
"""

import sys
from pydoc_data.topics import topics

import tiktoken

BUDGET = 20_000


def main(turns: int) -> None:
    encoding = tiktoken.get_encoding("o200k_base")
    pages = [page[:3000] for page in topics.values()]
    history = []
    for turn in range(turns):
        history += [f"user: Show me page {turn}.", f"assistant: {pages[turn % len(pages)]}"]
        while (tokens := len(encoding.encode("\n".join(history)))) > BUDGET:
            del history[:2]
        if (turn + 1) % 20 == 0:
            print(f"turn {turn + 1}: {len(history)} messages, {tokens:,} tokens")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
