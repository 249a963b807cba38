"""One conversation through a provider's own SDK, in the same few calls for every API."""

import copy
from functools import cache

from tests.support.hosted import clients

APIS = ["chat", "responses", "anthropic", "gemini"]
_MODELS = {"anthropic": clients.CLAUDE, "gemini": clients.GEMINI}
_MARK = {"cache_control": {"type": "ephemeral"}}


@cache
def _client(provider, api):
    return {"anthropic": clients.anthropic, "gemini": clients.gemini}.get(api, clients.openai)(
        provider
    )


class Chat:
    """A test may change the system prompt, the tools, the model and the history between turns.

    `marks` says where Claude's breakpoint is: on the "request", the "system" prompt, the "last
    message", or nowhere. Each tool is a function's name, description and parameters.
    """

    def __init__(self, provider, api, system, *, tools=(), stream=False, marks="request"):
        self.api, self.client = api, _client(provider, api)
        self.model = _MODELS.get(api, clients.GPT)
        self.system, self.tools, self.stream, self.marks = system, list(tools), stream, marks
        self.history, self._turn_starts = [], []

    def user_message(self, text):
        if self.api == "gemini":
            return {"role": "user", "parts": [{"text": text}]}
        return {"role": "user", "content": text}

    def ask(self, question, tries=1):
        """Runs a turn to its answer. Each request is sent `tries` times."""
        self._turn_starts.append(len(self.history))
        self.history.append(self.user_message(question))
        while True:
            for _ in range(tries):
                reply, results = getattr(self, f"_{self.api}")()
            self.history += [*reply, *results]
            if not results:
                return

    def fork(self, random):
        """Returns a copy that goes back to before one of the turns."""
        other, turn = copy.copy(self), random.randrange(len(self._turn_starts))
        other.history = self.history[: self._turn_starts[turn]]
        other._turn_starts = self._turn_starts[:turn]
        return other

    def _chat(self):
        request = {"model": self.model}
        request["messages"] = [{"role": "system", "content": self.system}, *self.history]
        if self.tools:
            request["tools"] = [{"type": "function", "function": tool} for tool in self.tools]
        completions = self.client.chat.completions
        if self.stream:
            with completions.stream(**request, stream_options={"include_usage": True}) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = completions.create(**request).choices[0].message
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": "Boxes."}
            for call in message.tool_calls or ()
        ]
        return [message.model_dump(exclude_none=True)], results

    def _responses(self):
        request = {"model": self.model, "instructions": self.system, "input": self.history}
        request["tools"] = [{"type": "function", **tool} for tool in self.tools]
        if self.stream:
            *_, last = self.client.responses.create(**request, stream=True)
            output = last.response.output
        else:
            output = self.client.responses.create(**request).output
        results = [
            {"type": "function_call_output", "call_id": item.call_id, "output": "Boxes."}
            for item in output
            if item.type == "function_call"
        ]
        return [item.model_dump(exclude_none=True) for item in output], results

    def _anthropic(self):
        request = {"model": self.model, "max_tokens": 99, "system": self.system}
        request["messages"] = list(self.history)
        request["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in self.tools
        ]
        if self.marks == "request":
            request |= _MARK
        elif self.marks == "system":
            request["system"] = [{"type": "text", "text": self.system, **_MARK}]
        elif self.marks == "last message":
            block = {"type": "text", "text": self.history[-1]["content"], **_MARK}
            request["messages"][-1] = {"role": "user", "content": [block]}
        if self.stream:
            with self.client.messages.stream(**request) as stream:
                content = stream.get_final_message().content
        else:
            content = self.client.messages.create(**request).content
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": "Boxes."}
            for block in content
            if block.type == "tool_use"
        ]
        reply = {"role": "assistant", "content": [b.model_dump(exclude_none=True) for b in content]}
        return [reply], [{"role": "user", "content": results}] if results else []

    def _gemini(self):
        config = {"system_instruction": self.system}
        if self.tools:
            config["tools"] = [{"function_declarations": self.tools}]
        request = {"model": self.model, "contents": self.history, "config": config}
        if self.stream:
            chunks = list(self.client.models.generate_content_stream(**request))
        else:
            chunks = [self.client.models.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.parts or ()]
        results = [
            {
                "function_response": {
                    "name": part.function_call.name,
                    "response": {"output": "Boxes."},
                }
            }
            for part in parts
            if part.function_call
        ]
        reply = {"role": "model", "parts": [part.model_dump(exclude_none=True) for part in parts]}
        return [reply], [{"role": "user", "parts": results}] if results else []
