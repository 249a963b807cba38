"""Logs a warning for each field of `/tokenize` whose value is accepted here and refused by vLLM.

Such a request is still answered, since clients of this service may rely on that. The warning tells
the operator that those clients would fail against vLLM 0.35, whose types these are.
"""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


# These models have only the fields that vLLM checks more strictly than `Tokenize` does.
class _Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function
    defer_loading: bool | None = None


class _PromptRequest(BaseModel):
    add_special_tokens: bool = True


class _ChatRequest(_PromptRequest):
    reasoning_effort: _Effort | None = None
    documents: Annotated[list[dict[str, str]], Field(fail_fast=True)] | None = None
    tools: Annotated[list[_Tool], Field(fail_fast=True)] | None = None


class LeniencyLog:
    """Warns once for each field, by its name alone: a value may be part of a conversation."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def check(self, given: Mapping[str, Any]) -> None:
        """Warns of those among the fields that a request has set which vLLM would refuse."""
        has_messages = given.get("messages") is not None
        vllm_model = _ChatRequest if has_messages else _PromptRequest
        try:
            vllm_model.model_validate(given)
        except ValidationError as error:
            fields = {str(problem["loc"][0]) for problem in error.errors(include_input=False)}
            for field in sorted(fields - self._logged):
                self._logged.add(field)
                logging.getLogger("tokseam").warning(
                    "/tokenize answered a request whose %s vLLM would refuse with 400.", field
                )
