"""A LangGraph agent that trims its history, and carries on warm after it is killed.

    python examples/langgraph_agent.py FOLDER

Each line that you type is a turn. Kill it at any point and start it on the same folder: LangGraph's
checkpointer brings back the messages, and tokseam's store their tokens. It needs OPENAI_API_KEY
(and OPENAI_BASE_URL for another server), langchain-openai and langgraph-checkpoint-sqlite.
"""

import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import trim_messages
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver

from tokseam_langchain import TokseamCallbackHandler, wrap

BUDGET = 8000


def read_log(day: int) -> str:
    """Read the warehouse's log for a day."""
    return "".join(f"Day {day}: shelf {n} shipped {day * n % 97} boxes.\n" for n in range(150))


@wrap_model_call
def trim(request, handler):
    kept = trim_messages(
        request.messages, max_tokens=BUDGET, token_counter=request.model, start_on="human"
    )
    return handler(request.override(messages=kept))


def main(folder: Path) -> None:
    store = folder / "tokens"
    model = wrap(ChatOpenAI(model="gpt-4o"), store=store)
    # OpenAI publishes no chat template, so the handler counts the messages as plain lines.
    handler = TokseamCallbackHandler("gpt-4o", store=store)
    config = {"configurable": {"thread_id": "warehouse"}, "callbacks": [handler]}
    print(f"Resuming with {len(handler.tokenizer.session('warehouse'))} tokens", flush=True)

    with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as checkpointer:
        agent = create_agent(model, [read_log], middleware=[trim], checkpointer=checkpointer)
        for line in sys.stdin:
            messages = agent.invoke({"messages": [("user", line.strip())]}, config)["messages"]
            print(messages[-1].text)
            while handler.reports:
                report = handler.reports.popleft()
                print(
                    f"  prompt of {report.prompt_tokens} tokens: "
                    f"{report.chars_reused} characters reused, {report.chars_encoded} encoded"
                )
            print(f"{len(messages)} messages so far", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    main(Path(sys.argv[1]))
