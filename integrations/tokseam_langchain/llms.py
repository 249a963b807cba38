"""Defines `TokseamLLM`, a LangChain LLM that hands its model token ids.

Every call streams from the backend, and `invoke` only joins the chunks. `_models` has the parts.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseLLM, LangSmithParams
from langchain_core.outputs import Generation, GenerationChunk, LLMResult
from pydantic import ConfigDict

from tokseam import Session
from tokseam_langchain._models.base import TokenIdsModel
from tokseam_langchain._models.constraints import pop_constraint
from tokseam_langchain._models.contract import Finish, GenerationRequest
from tokseam_langchain._models.errors import as_langchain_errors


class TokseamLLM(BaseLLM, TokenIdsModel):
    """Continues a text, on a server at `base_url` or with a transformers model in this process."""

    model_config = ConfigDict(extra="forbid")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._connect()  # Not in a validator, where pydantic would wrap our errors in its own.

    def get_token_ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, truncate=False).tolist())

    def get_num_tokens(self, text: str) -> int:
        """Returns how many ids the model is handed for this prompt."""
        return int(self.tokenizer.count(text))

    @property
    def _llm_type(self) -> str:
        return "tokseam"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self._settings()

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop, **{"model": self._backend.name, **kwargs})

    def _stream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[GenerationChunk]:
        call = self._begin(prompt, stop, kwargs)
        with as_langchain_errors(), closing(self._backend.stream(call.request)) as items:
            for item in items:
                chunk = call.take(item)
                if run_manager:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    async def _astream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[GenerationChunk]:
        call = await asyncio.to_thread(self._begin, prompt, stop, kwargs)
        with as_langchain_errors():
            async with aclosing(self._backend.astream(call.request)) as items:
                async for item in items:
                    chunk = call.take(item)
                    if run_manager:
                        await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                    yield chunk

    def _generate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        listener = run_manager if self.streaming else None  # Only then are chunks reported.
        return _result([list(self._stream(text, stop, listener, **kwargs)) for text in prompts])

    async def _agenerate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        listener = run_manager if self.streaming else None
        replies = []
        for text in prompts:
            replies.append([chunk async for chunk in self._astream(text, stop, listener, **kwargs)])
        return _result(replies)

    def _begin(self, prompt: str, stop: list[str] | None, options: dict[str, Any]) -> "_Completion":
        options = self._options(options)
        session = self._session_of(options)
        name = options.get("model", self._backend.name)
        constraint = pop_constraint(options)
        ids = self.tokenizer.encode(prompt, truncate=False)
        request = self._request(ids, stop, options, constraint=constraint)
        return _Completion(request, prompt, session, name)


class _Completion:
    """Holds one call's request, and turns the backend's output into LangChain's chunks."""

    def __init__(
        self, request: GenerationRequest, prompt: str, session: Session | None, name: str
    ) -> None:
        self.request = request
        self._texts = [prompt]  # The reply's chunks follow it.
        self._session = session
        self._name = name

    def take(self, item: str | Finish) -> GenerationChunk:
        """Returns the chunk for an item. The `Finish` updates the session, and has the usage."""
        if isinstance(item, str):
            self._texts.append(item)
            return GenerationChunk(text=item)
        if self._session is not None:
            self._session.update("".join(self._texts))
        self.request.check_answer("".join(self._texts[1:]), item)
        usage = {"prompt_tokens": item.input_tokens, "cached_tokens": item.cached_tokens}
        if item.output_tokens is not None:
            usage["completion_tokens"] = item.output_tokens
            usage["total_tokens"] = item.input_tokens + item.output_tokens
        known = {name: count for name, count in usage.items() if count is not None}
        info = {"finish_reason": item.reason, "model_name": self._name, "token_usage": known}
        return GenerationChunk(text="", generation_info={**info, **item.metadata})


def _result(replies: list[list[GenerationChunk]]) -> LLMResult:
    """Joins the chunks of each prompt's reply, and adds up the usage of them all."""
    generations = []
    output: dict[str, Any] = {"token_usage": {}}
    for chunks in replies:
        info = chunks[-1].generation_info or {}
        text = "".join(chunk.text for chunk in chunks)
        generations.append([Generation(text=text, generation_info=info)])
        output["model_name"] = info["model_name"]
        for name, count in info["token_usage"].items():
            output["token_usage"][name] = output["token_usage"].get(name, 0) + count
    return LLMResult(generations=list(generations), llm_output=output)
