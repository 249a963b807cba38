"""Reads structured output, which a model writes as its answer or as the arguments of a call."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import (
    JsonOutputKeyToolsParser,
    JsonOutputParser,
    PydanticOutputParser,
    PydanticToolsParser,
)
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.utils.pydantic import is_basemodel_subclass

from tokseam.extension import warn
from tokseam_langchain._models.constraints import IGNORED, Constraint
from tokseam_langchain._models.replies import ParsedToolCall, Part, ReplyReader


class ConstrainedCallReader:
    """Reads a forced call whose arguments the server was told to constrain.

    The prompt ends where the arguments begin, so such a reply is one JSON object, with none of
    the markup that closes a call. Any other reply goes to `fallback`, the format's own reader.
    """

    def __init__(
        self, name: str, constraint: Constraint, fallback: ReplyReader, markers: Sequence[str]
    ) -> None:
        self._name = name
        self._constraint = constraint
        self._fallback = fallback
        self._markers = markers
        self._chunks: list[str] = []

    def feed(self, text: str) -> list[Part]:
        """Holds the text back, since a call is only ever passed on whole."""
        self._chunks.append(text)
        return []

    def finish(self, *, cut_short: bool) -> list[Part]:
        text = "".join(self._chunks)
        bare = text
        for marker in self._markers:  # Some servers send the token that ended the reply.
            bare = bare.removesuffix(marker)
        with suppress(ValueError, RecursionError):
            arguments = json.loads(bare)
            if isinstance(arguments, dict):
                self._constraint.warn_if_ignored(bare, cut_short=False)
                return [ParsedToolCall(self._name, arguments)]

        parts = [*self._fallback.feed(text), *self._fallback.finish(cut_short=cut_short)]
        if any(isinstance(part, ParsedToolCall) for part in parts):
            logging.getLogger("tokseam").warning(
                "The server did not constrain the call of %s to its schema. The call could be "
                "read all the same.",
                self._name,
            )
        elif self._constraint.was_ignored(bare, cut_short=cut_short):
            warn(IGNORED)
        return parts


def call_parser(schema: Any, name: str) -> Runnable[AIMessage, Any]:
    """Returns the parser for a reply that calls the schema as the tool `name`."""
    check = RunnableLambda(_with_readable_call)
    if _is_pydantic(schema):
        return check | PydanticToolsParser(tools=[schema], first_tool_only=True)
    return check | JsonOutputKeyToolsParser(key_name=name, first_tool_only=True)


def answer_parser(schema: Any) -> Runnable[AIMessage, Any]:
    """Returns the parser for a reply whose content is JSON."""
    check = RunnableLambda(_whole_json)
    if _is_pydantic(schema):
        return check | PydanticOutputParser(pydantic_object=schema)
    return check | JsonOutputParser()


def with_raw(parser: Runnable[AIMessage, Any]) -> Runnable[AIMessage, dict[str, Any]]:
    """Returns a parser that gives the reply too, and reports an error instead of raising it."""

    def parse(raw: AIMessage) -> dict[str, Any]:
        try:
            return {"raw": raw, "parsed": parser.invoke(raw), "parsing_error": None}
        except ValueError as error:  # The parser's errors and pydantic's.
            return {"raw": raw, "parsed": None, "parsing_error": error}

    return RunnableLambda(parse)


def _is_pydantic(schema: Any) -> bool:
    return isinstance(schema, type) and is_basemodel_subclass(schema)


def _with_readable_call(reply: AIMessage) -> AIMessage:
    """Returns the reply if it has a tool call, and raises otherwise.

    LangChain's parsers would give None, and so hide that the reply was cut off or malformed.
    """
    if reply.tool_calls:
        return reply
    broken_calls = "".join(call["args"] or "" for call in reply.invalid_tool_calls)
    raise _unreadable(reply, broken_calls or str(reply.content))


def _whole_json(reply: AIMessage) -> str:
    """Returns the reply's text if it is JSON. LangChain's parsers would complete a cut-off one."""
    text = str(reply.text)
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _unreadable(reply, text) from error
    return text


def _unreadable(reply: AIMessage, text: str) -> OutputParserException:
    return OutputParserException(
        "The reply cannot be read as the schema. It ended with the finish reason "
        f"{reply.response_metadata.get('finish_reason')!r}.",
        llm_output=text,
    )
