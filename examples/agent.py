"""An ordinary LangChain agent that answers questions about Python. It does not import tokseam.

    python examples/agent.py
    tokseam run --report --prompts examples/agent.py     # shows what repeats
    tokseam run examples/agent.py                        # sends the same, with less CPU time
    tokseam run --stable-window examples/agent.py        # sends a little less, for a lower bill

It talks to a stand-in for OpenAI on this machine, so it needs no key and costs nothing.
"""

import argparse
import time
from pydoc_data.topics import topics

import stand_in
from langchain_core.messages import HumanMessage, SystemMessage, trim_messages
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

MANUAL = "\n".join(topics.values())
PAGE = 5000
PAGES = [MANUAL[start : start + PAGE] for start in range(0, len(MANUAL), PAGE)]


@tool
def read_page(number: int) -> str:
    """Returns a page of Python's reference manual."""
    return PAGES[number % len(PAGES)]


def converse(model: ChatOpenAI, questions: int, budget: int) -> None:
    agent = model.bind_tools([read_page])
    history = [SystemMessage("Answer from Python's reference manual.")]
    for topic in list(topics)[:questions]:
        history.append(HumanMessage(f"What does the manual say about {topic}?"))
        while True:
            recent = trim_messages(
                history,
                max_tokens=budget,
                token_counter=model,
                start_on="human",
                include_system=True,
            )
            reply = agent.invoke(recent)
            history.append(reply)
            if not reply.tool_calls:
                break
            history += [read_page.invoke(call) for call in reply.tool_calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--questions", type=int, default=60, help="how many to ask, at most")
    parser.add_argument("--budget", type=int, default=32_000, help="the most tokens to send")
    options = parser.parse_args()
    with stand_in.connect() as provider:
        model = ChatOpenAI(model="gpt-4o", base_url=f"{provider.url}/v1", api_key="unused")
        converse(model, options.questions, options.budget)
        print(f"The agent used {time.process_time():.1f} s of CPU time.")
        print(stand_in.bill(provider.calls))


if __name__ == "__main__":
    main()
