"""A LangChain agent over 100K tokens of history. A turn is two model calls and a tool call.

Argument: trim (to 80K tokens), edit (clears old tool results), or plain, which counts nothing.
"""

from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, wrap_model_call
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, trim_messages
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.apps.setting import SYSTEM, App, MockModel, code, prose, question, read_file


def past_turn(number: int) -> list[BaseMessage]:
    """About 1,000 tokens."""
    call = {"name": "read_file", "args": {"n": number}, "id": f"h{number}"}
    return [
        HumanMessage(prose(number, 300)),
        AIMessage("", tool_calls=[call]),
        ToolMessage(code(number, 3400), tool_call_id=call["id"]),
        AIMessage(prose(number + 1000, 700)),
    ]


def build(kind: str = "trim") -> App:
    mock = MockModel()
    model = ChatOpenAI(model="gpt-4o", base_url=mock.url, api_key="unused")

    @wrap_model_call
    def trim(request, handler):
        kept = trim_messages(
            request.messages,
            max_tokens=80_000,
            token_counter=model,
            strategy="last",
            start_on="human",
        )
        return handler(request.override(messages=kept))

    edit = ContextEditingMiddleware(
        edits=[ClearToolUsesEdit(trigger=80_000, clear_at_least=20_000)], token_count_method="model"
    )
    agent = create_agent(
        model,
        [read_file],
        system_prompt=SYSTEM,
        middleware={"plain": [], "trim": [trim], "edit": [edit]}[kind],
        checkpointer=InMemorySaver(),
    )

    def ask(*messages: BaseMessage) -> str:
        state = agent.invoke({"messages": list(messages)}, {"configurable": {"thread_id": "t1"}})
        return state["messages"][-1].content

    ask(*(message for number in range(100) for message in past_turn(number)), HumanMessage("go"))
    return App(lambda turn: ask(HumanMessage(question(turn, 300))), mock.last_request)
