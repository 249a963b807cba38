"""Conversations in every format, with a new word planted in each place that can hold text."""

import json
from itertools import count
from random import Random


class Planter:
    def __init__(self, seed):
        self.random, self.words, self._ids = Random(seed), [], count(1)

    def word(self):
        self.words.append(f"w{len(self.words)}x")
        return self.words[-1]

    def some(self, *makers):
        return [self.random.choice(makers)() for _ in range(self.random.randint(1, 3))]

    def maybe(self, **makers):
        return {key: make() for key, make in makers.items() if self.random.random() < 0.5}

    def id(self):
        return f"call_{next(self._ids)}"

    def text(self, kind="text"):
        return {"type": kind, "text": self.word()}

    def blocks(self):
        """What a user or a tool may say."""
        w, text = self.word, self.text
        return self.some(
            text,
            lambda: text("input_text"),
            lambda: text("a_new_kind"),
            lambda: {"type": "text", "text": {"value": w()}},
            lambda: {"type": "json", "json": {w(): [w()], "type": "image", "caption": w()}},
            lambda: {"type": "search_result", "source": w(), "title": w(), "content": [text()]},
            lambda: {"type": "document", "title": w(), "source": {"type": "text", "data": w()}},
            lambda: {"type": "document", "source": {"type": "content", "content": [text()]}},
            lambda: {"type": "text-plain", "text": w(), "context": w()},
            lambda: {"type": "file", "source_type": "text", "text": w()},
            lambda: {"type": "non_standard", "value": {"type": "odd", "body": w()}},
            lambda: {"type": "thinking", "thinking": w()},
            lambda: {"type": "tool_use", "id": "x", "name": w(), "input": {"a": w()}},
            lambda: {w(): w(), "other": w()},
        )

    def said(self):
        """What an assistant may say, apart from its calls."""
        w, text = self.word, self.text
        return self.some(
            text,
            lambda: text("output_text"),
            lambda: {"type": "refusal", "refusal": w()},
            lambda: {"type": "thinking", "thinking": w(), "signature": "s"},
            lambda: {"type": "reasoning", "reasoning": w()},
            lambda: {"type": "reasoning_content", "reasoning_content": {"text": w()}},
            self.reasoning,
            lambda: {"type": "server_tool_use", "id": "s", "name": w(), "input": {"q": w()}},
        )

    def reasoning(self):
        summary, raw = [self.text("summary_text")], [self.text("reasoning_text")]
        return {"type": "reasoning", "id": "r", "summary": summary, "content": raw}

    def function(self):
        word = self.word()
        arguments = self.random.choice([json.dumps({"a": word}), f'{{"a": "{word}', f'["{word}"]'])
        return {"name": self.word(), "arguments": arguments}

    # Each format's question, reply, calls and results. The reply is the last, as templates may
    # leave out the reasoning of earlier ones.

    def openai(self):
        w = self.word
        calls = self.some(
            lambda: {"id": self.id(), "type": "function", "function": self.function()},
            lambda: {"id": self.id(), "type": "custom", "custom": {"name": w(), "input": w()}},
        )
        extra = self.maybe(refusal=w, reasoning=w, reasoning_content=w, thinking=w)
        extra |= self.maybe(audio=lambda: {"id": "a", "transcript": w()})
        return [
            {"role": "developer", "content": self.blocks()},
            {"role": "user", "content": self.blocks()},
            {"role": "assistant", "content": self.said(), "tool_calls": calls, **extra},
            *({"role": "tool", "tool_call_id": c["id"], "content": self.blocks()} for c in calls),
        ]

    def functions(self):
        function = self.function()
        return [
            {"role": "user", "content": self.word()},
            {"role": "assistant", "function_call": function, **self.maybe(content=self.word)},
            {"role": "function", "name": function["name"], "content": self.word()},
        ]

    def responses(self):
        w, ids = self.word, [self.id() for _ in range(3)]
        return [
            {"type": "message", "role": "user", "content": self.blocks()},
            self.reasoning(),
            {"type": "web_search_call", "id": "s", "action": {"query": w()}},
            {"type": "message", "role": "assistant", "content": self.said()},
            {"type": "function_call", "call_id": ids[0], **self.function()},
            {"type": "custom_tool_call", "call_id": ids[1], "name": w(), "input": w()},
            {"type": "local_shell_call", "call_id": ids[2], "action": {"command": [w()]}},
            {"type": "function_call_output", "call_id": ids[0], "output": self.blocks()},
            {"type": "custom_tool_call_output", "call_id": ids[1], "output": w()},
            {"type": "local_shell_call_output", "call_id": ids[2], "output": {"stdout": w()}},
        ]

    def anthropic(self):
        w = self.word
        uses = self.some(lambda: {"type": "tool_use", "id": self.id(), "name": w()})
        results = [
            {"type": "tool_result", "tool_use_id": use["id"], "content": self.blocks()}
            for use in uses
        ]
        uses = [{**use, "input": {"a": w()}} for use in uses]
        return [
            {"role": "user", "content": self.blocks()},
            {"role": "assistant", "content": [*self.said(), *uses]},
            {"role": "user", "content": results},
        ]

    def enveloped(self):
        asked, reply, results = self.anthropic()
        pieces = [{**reply, "id": "msg_1", "content": [block]} for block in reply["content"]]
        return [{"type": m["role"], "message": m} for m in (asked, *pieces, results)]

    def gemini(self):
        w, name = self.word, self.word()
        said = self.some(
            lambda: {"text": w()},
            lambda: {"text": w(), "thought": True, "function_call": None},
            lambda: {"executableCode": {"language": "PYTHON", "code": w()}},
        )
        response = self.random.choice([lambda: {"output": w()}, lambda: {w(): w(), "error": w()}])
        call = {"functionCall": {"name": name, "args": {"a": w()}}, "thoughtSignature": "s"}
        return [
            {"parts": [{"text": w()}]},
            {"role": "model", "parts": [*said, call]},
            {
                "role": "user",
                "parts": [{"function_response": {"name": name, "response": response()}}],
            },
        ]

    def sharegpt(self):
        w = self.word
        call = self.random.choice(
            [
                lambda: json.dumps([{"name": w(), "arguments": {"a": w()}}]),
                lambda: json.dumps({"name": w(), "arguments": {}, "why": w()}),
                lambda: f"{w()}({w()})",
            ]
        )
        speakers = ("system", w), ("human", w), ("gpt", w), ("function_call", call)
        return [{"from": who, "value": say()} for who, say in (*speakers, ("observation", w))]

    def langchain(self):
        from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

        w, id_ = self.word, self.id()
        return [
            HumanMessage([w(), *self.blocks()]),
            AIMessage(
                [w(), *self.said()],
                additional_kwargs=self.maybe(
                    refusal=w, reasoning_content=w, reasoning=self.reasoning
                ),
                tool_calls=[{"name": w(), "args": {"a": w()}, "id": id_}],
                invalid_tool_calls=[{"name": None, "args": w(), "id": "bad"}],
                response_metadata={"model_provider": self.random.choice(["openai", "anthropic"])},
            ),
            ToolMessage(self.blocks(), tool_call_id=id_),
        ]

    def langchain_dumps(self):
        from langchain_core.load import dumpd
        from langchain_core.messages import BaseMessage, message_to_dict

        dump = self.random.choice([dumpd, message_to_dict, BaseMessage.model_dump])
        return list(map(dump, self.langchain()))

    def llama_index(self):
        from llama_index.core.base.llms import types as li

        w, ids = self.word, [self.id(), self.id()]
        cited = li.CitableBlock(title=w(), source=w(), content=[li.TextBlock(text=w())])
        call = li.ToolCallBlock(tool_call_id=ids[0], tool_name=w(), tool_kwargs={"a": w()})
        older = {"id": ids[1], "type": "function", "function": self.function()}
        said = [li.ThinkingBlock(content=w()), li.TextBlock(text=w()), call]
        messages = [
            li.ChatMessage(role="user", blocks=[li.TextBlock(text=w()), cited]),
            li.ChatMessage(role="model", blocks=said, additional_kwargs={"tool_calls": [older]}),
            *(li.ChatMessage(w(), role="tool", additional_kwargs={"tool_call_id": i}) for i in ids),
        ]
        return self.random.choice([messages, [m.model_dump(mode="json") for m in messages]])


FORMATS = [
    *("openai", "functions", "responses", "anthropic", "enveloped", "gemini", "sharegpt"),
    *("langchain", "langchain_dumps", "llama_index"),
]


def planted(form, seed):
    """Messages, and the words in them."""
    planter = Planter(seed)
    return getattr(planter, form)(), planter.words
