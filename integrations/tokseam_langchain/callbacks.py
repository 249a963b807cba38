"""Follows each conversation as a named session, from the callbacks of its model calls.

The start of a call only notes its prompt and its conversation. When the reply is in, the session
is updated to the prompt and then to the prompt with the reply, and is saved.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, get_buffer_string
from langchain_core.outputs import ChatGeneration, LLMResult

from tokseam import Session, SessionConflict, StatefulTokenizer, StoreError
from tokseam.extension import (
    EngineName,
    InvalidType,
    Location,
    Options,
    Preload,
    ProcessLock,
    TokenizerSource,
    check_ttl,
    nearest_chat_text,
    resolve,
    with_sessions_in_memory,
)
from tokseam_langchain._conversations import BoundedDict, ConversationNames
from tokseam_langchain._counting.prompt import template_arguments
from tokseam_langchain._messages import to_openai, tool_schemas

_log = logging.getLogger("tokseam")
_MAX_REPORTS = 1000  # A handler may live as long as its server, so it keeps only the latest.
# A save fails only if another worker's has succeeded. After so many, we leave it to the others.
_MAX_SAVE_ATTEMPTS = 8


@dataclass(frozen=True)
class CallReport:
    """What one model call's prompt came to."""

    session: str | None  # None if the call named no conversation, or only inherited its name.
    prompt_tokens: int
    kept_tokens: int  # The prompt's leading tokens that the session held already.
    chars_reused: int
    chars_encoded: int
    total_tokens: int  # The session's length, with the reply.
    saved: bool


class _RunningCall(NamedTuple):
    """A model call that has started, and whose reply is not yet in."""

    name: str | None  # That of its conversation.
    prompt: str | list[BaseMessage]
    parameters: dict[str, Any]  # LangChain's `invocation_params`, which hold the tools.


class TokseamCallbackHandler(BaseCallbackHandler):
    """Keeps each `thread_id` or `session_id` as a session, and saves it after each model call.

    It works once the reply is in, so it never delays a request. Its failures are only logged.

    Args:
        tokenizer: A `StatefulTokenizer`, a library's tokenizer, or a name or path.
        store: A folder or a `redis://` URL. Without one, sessions last while memory allows.
        chat_template: Replaces the tokenizer's own. With neither, messages become plain lines.
        ttl: Seconds from each save until the session expires.
        on_report: Called with each `CallReport`. The last thousand are also in `reports`.

    The other options are those of `tokseam.accelerate`.
    """

    def __init__(
        self,
        tokenizer: TokenizerSource,
        *,
        store: Location | None = None,
        engine: EngineName = "reference",
        verify: float = 0.0,
        memory_limit: int | None = None,
        preload: Preload = (),
        chat_template: str | None = None,
        ttl: float | None = None,
        on_report: Callable[[CallReport], object] | None = None,
    ) -> None:
        check_ttl(ttl, None)
        if on_report is not None and not callable(on_report):
            raise InvalidType(f"on_report must be a function, not {type(on_report).__name__}.")
        self.tokenizer = resolve(
            tokenizer, Options.of(store, engine, verify, memory_limit, preload)
        )
        # Conversations go here if there is no store, or if the store fails.
        self._in_memory = with_sessions_in_memory(self.tokenizer, evictable=True)
        self.reports: deque[CallReport] = deque(maxlen=_MAX_REPORTS)
        self._template = chat_template
        self._ttl = ttl
        self._on_report = on_report
        self._running: BoundedDict[UUID, _RunningCall] = BoundedDict()
        self._conversations = ConversationNames()
        self._lock = ProcessLock()

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        **kwargs: Any,
    ) -> None:
        with _contained():
            self._start(run_id, list(messages[0]), kwargs)

    def on_llm_start(
        self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any
    ) -> None:
        with _contained():
            self._start(run_id, prompts[0], kwargs)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._running.pop(run_id, None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """Updates and saves the call's conversation, and reports on it."""
        call = self._running.pop(run_id, None)
        if call is None:
            return
        with _contained():
            prompt, whole = self._texts(call, response)
            report = self._follow(call.name, prompt, whole)
            self.reports.append(report)
            if self._on_report:
                self._on_report(report)

    def on_tool_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self._conversations.start_tool(run_id, kwargs)

    def on_chain_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self._conversations.start_chain(run_id, kwargs)

    def on_tool_end(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self._conversations.end(run_id)

    # A retriever counts as a tool, and it makes no difference how a run ends.
    on_retriever_start = on_tool_start
    on_retriever_end = on_retriever_error = on_tool_error = on_tool_end
    on_chain_end = on_chain_error = on_tool_end

    def __deepcopy__(self, memo: dict[int, Any]) -> "TokseamCallbackHandler":
        """Makes no copy, so that a copied model reports to the handler that the app holds."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = partial(
            type(self), chat_template=self._template, ttl=self._ttl, on_report=self._on_report
        )
        return rebuild, (self.tokenizer,)

    def _start(self, run_id: UUID, prompt: str | list[BaseMessage], event: dict[str, Any]) -> None:
        name = self._conversations.name_of(event)
        self._running.put(run_id, _RunningCall(name, prompt, event.get("invocation_params") or {}))

    def _texts(self, call: _RunningCall, response: LLMResult) -> tuple[str, str]:
        """Returns the text of the prompt, and of the conversation once the reply has joined it."""
        # The first choice for the first prompt, if there is one.
        replies = [choices[0] for choices in response.generations[:1] if choices]
        if isinstance(call.prompt, str):
            return call.prompt, call.prompt + "".join(reply.text for reply in replies)

        answers = [reply.message for reply in replies if isinstance(reply, ChatGeneration)]
        whole = call.prompt + answers
        tokenizer = self.tokenizer
        if self._template is None and not getattr(tokenizer.reference, "chat_template", None):
            return get_buffer_string(call.prompt), get_buffer_string(whole)

        options = {
            "chat_template": self._template,
            **template_arguments(call.parameters.get("extra_body")),
            "tools": tool_schemas(call.parameters.get("tools")),
            "normalize": True,
        }
        prompt_options = {**options, "add_generation_prompt": True}
        prompt_chat, whole_chat = to_openai(call.prompt), to_openai(whole)
        return (
            nearest_chat_text(tokenizer, prompt_chat, **prompt_options),
            nearest_chat_text(tokenizer, whole_chat, **options),
        )

    def _follow(self, name: str | None, prompt: str, whole: str) -> CallReport:
        """Brings the named session up to date: in the store if it can, and else in memory."""
        if name is None:  # A throwaway session gives the figures for the report.
            return self._update(self.tokenizer.session(), prompt, whole)
        if self.tokenizer.store is not None:
            try:
                return replace(self._save(self.tokenizer, name, prompt, whole), saved=True)
            except StoreError as error:
                _log.warning("A conversation could not be saved, and the app goes on: %s", error)
        return self._save(self._in_memory, name, prompt, whole)

    def _save(self, tokenizer: StatefulTokenizer, name: str, prompt: str, whole: str) -> CallReport:
        """Updates and saves a session, and starts again if another worker has saved it first.

        The report is that of the first attempt, since the later ones reuse its work.
        """
        reports: list[CallReport] = []
        while True:
            session = tokenizer.session(name, ttl=self._ttl)
            reports.append(self._update(session, prompt, whole))
            try:
                session.save()
                return reports[0]
            except SessionConflict:
                if len(reports) == _MAX_SAVE_ATTEMPTS:
                    raise

    def _update(self, session: Session, prompt: str, whole: str) -> CallReport:
        """Sets the session to the prompt, to measure that, and then to the whole conversation."""
        # All calls share the tokenizer's counters, so one's work could be put down to another.
        with self._lock():
            encoded_before = self.tokenizer.stats().chars_encoded
            kept_tokens = session.update(prompt).keep
            prompt_tokens = len(session)
            encoded = min(self.tokenizer.stats().chars_encoded - encoded_before, len(prompt))
            session.update(whole)
        return CallReport(
            session=session.name,
            prompt_tokens=prompt_tokens,
            kept_tokens=kept_tokens,
            chars_reused=len(prompt) - encoded,
            chars_encoded=encoded,
            total_tokens=len(session),
            saved=False,
        )


@contextmanager
def _contained() -> Iterator[None]:
    """Catches any error, and logs only its type.

    LangChain would log the error's message, in which a template may quote the conversation.
    """
    try:
        yield
    except Exception as error:
        cause = f", from {type(error.__cause__).__name__}" if error.__cause__ else ""
        _log.warning(
            "TokseamCallbackHandler skipped a call after %s%s. The app goes on.",
            type(error).__name__,
            cause,
        )
