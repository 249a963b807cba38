"""What tokseam uses of LlamaIndex's private names. `_patches.py` replaces one method more."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from tokseam import InvalidInput
from tokseam.extension import is_stock_encode, require

_ENCODING, _VARIABLE = "cl100k_base", "TIKTOKEN_CACHE_DIR"


def default_encoding() -> Any:
    """LlamaIndex's, from the file that it ships. `get_tokenizer` may give the app's instead."""
    core, tiktoken = require("llama_index.core", "llama-index"), require("tiktoken", "llama-index")
    if _VARIABLE in os.environ:
        return tiktoken.get_encoding(_ENCODING)
    shipped = Path(core.__path__[0], "_static", "tiktoken_cache")
    if not shipped.is_dir():
        raise InvalidInput(f"This LlamaIndex ships no vocabulary. Pass tokenizer={_ENCODING!r}.")
    os.environ[_VARIABLE] = str(shipped)
    try:
        return tiktoken.get_encoding(_ENCODING)
    finally:
        os.environ.pop(_VARIABLE, None)


def is_default_tokenizer(function: Any) -> bool:
    """Whether it is LlamaIndex's own, which gives the ids of `TokseamTokenizer()`."""
    if type(function) is not partial or function.keywords != {"allowed_special": "all"}:
        return False
    return is_stock_encode(function.func) and function.func.__self__ is default_encoding()  # type: ignore[attr-defined]


def step_context() -> Any:
    """The context of the workflow step that is running, or None. Older versions do not say."""
    from llama_index.core.workflow import Context, WorkflowRuntimeError

    try:
        return Context.get_step_context() if hasattr(Context, "get_step_context") else None
    except WorkflowRuntimeError:
        return None


def workflow_of(context: Any) -> Any:
    """The agent or `AgentWorkflow` whose step this is, or None."""
    return getattr(getattr(context, "_face", None), "_workflow", None)
