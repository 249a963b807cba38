"""Holds what tokseam uses of LlamaIndex's private names, which docs/private-hooks.md lists.

The one private method that tokseam replaces is in `_patches.py`.
"""

import os
from functools import partial
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, cast

from tokseam import InvalidInput
from tokseam.extension import is_stock_encode, require

if TYPE_CHECKING:
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.core.workflow import Context, Workflow
    from tiktoken import Encoding

_DEFAULT_ENCODING = "cl100k_base"  # LlamaIndex counts with this, whatever the model.
_CACHE_VARIABLE = "TIKTOKEN_CACHE_DIR"
_BUFFER_COUNT = "_token_count_for_messages"


def default_encoding() -> "Encoding":
    """Loads LlamaIndex's default encoding as LlamaIndex does, from the file that it ships.

    Its `get_tokenizer` would not do, since that gives the app's own tokenizer once one is set.
    """
    core = require("llama_index.core", "llama-index")
    require("tiktoken", "llama-index")
    import tiktoken

    if _CACHE_VARIABLE in os.environ:  # The user's own folder wins.
        return tiktoken.get_encoding(_DEFAULT_ENCODING)
    shipped = Path(core.__path__[0], "_static", "tiktoken_cache")
    if not shipped.is_dir():
        raise InvalidInput(
            f"This LlamaIndex ships no vocabulary. Pass tokenizer={_DEFAULT_ENCODING!r}."
        )
    # tiktoken can be told of a folder only through the environment.
    os.environ[_CACHE_VARIABLE] = str(shipped)
    try:
        return tiktoken.get_encoding(_DEFAULT_ENCODING)
    finally:
        os.environ.pop(_CACHE_VARIABLE, None)


def is_default_tokenizer(function: object) -> bool:
    """Tells whether this is LlamaIndex's default, which gives the ids of `TokseamTokenizer()`.

    That default is `partial(encoding.encode, allowed_special="all")`.
    """
    if type(function) is not partial or function.keywords != {"allowed_special": "all"}:
        return False
    if not is_stock_encode(function.func):
        return False
    return cast(MethodType, function.func).__self__ is default_encoding()


def count_in_buffer(memory: "ChatMemoryBuffer", messages: "list[ChatMessage]") -> int:
    """Counts messages as this buffer does when it trims."""
    tokens: int = getattr(memory, _BUFFER_COUNT)(messages)
    return tokens


def step_context() -> "Context | None":
    """Returns the context of the workflow step that is running.

    It returns None outside a step, and in older versions of LlamaIndex, which do not tell.
    """
    from llama_index.core.workflow import Context, WorkflowRuntimeError

    if not hasattr(Context, "get_step_context"):
        return None
    try:
        return Context.get_step_context()
    except WorkflowRuntimeError:
        return None


def workflow_of(context: "Context") -> "Workflow | None":
    """Returns the agent or `AgentWorkflow` whose step this is, or None if it cannot be found."""
    face = getattr(context, "_face", None)
    return getattr(face, "_workflow", None)
