"""Answers questions about a tokenizer's chat template, for which no conversation is given."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tokseam._chat.capabilities import capabilities_of
from tokseam._chat.errors import template_errors_explained
from tokseam._chat.prefixes import prefix_breaks
from tokseam._chat.rendering import able_to_render, stock_apply
from tokseam._engine.handle import EngineHandle
from tokseam._hooks import transformers as hooks
from tokseam._hooks.transformers import PretrainedTokenizer


def rendering_route(handle: EngineHandle, template: str | None) -> tuple[str, str] | None:
    """Says how much of a template runs on each turn, and why, for `tokseam check`.

    Without `template`, it judges the tokenizer's own, and returns None if there is none.
    """
    source = handle.reference.source
    if template is None and not getattr(source, "chat_template", None):
        return None
    from tokseam._render.diagnose import template_route

    tokenizer = able_to_render(source)
    if hooks.overrides_chat_template(tokenizer):
        return "in full", f"{type(tokenizer).__name__} has its own apply_chat_template"
    if not handle.engine.reuses:
        return "in full", handle.engine.route.reason
    apply = _apply_for_trials(tokenizer)
    with template_errors_explained({"normalize": True}):  # The user gave no messages to normalize.
        return template_route(apply, _template_for_tools(tokenizer, template))


def template_breaks(source: object, template: str | None) -> dict[str, str] | None:
    """Says when this template, or else the tokenizer's own, changes the start of a prompt.

    The result is empty if it never does, and None if the template cannot be tried.
    """
    tokenizer = able_to_render(source)
    if hooks.overrides_chat_template(tokenizer):
        return None
    return prefix_breaks(tokenizer, template, _apply_for_trials(tokenizer))


def shows_tools(source: object, template: str | None) -> bool:
    """Tells whether this template, or else the tokenizer's own, writes tools into the prompt."""
    tokenizer = able_to_render(source)
    if template is None and not getattr(tokenizer, "chat_template", None):
        # Chat code that needs no template cannot be probed, so we assume that it does.
        return hooks.overrides_chat_template(tokenizer)
    capabilities = capabilities_of(_template_for_tools(tokenizer, template), with_tools=True)
    return not capabilities.lacks_tools


def _apply_for_trials(tokenizer: PretrainedTokenizer) -> Callable[..., Any]:
    """Returns the stock `apply_chat_template`, for conversations that we have made up."""
    # A template may fail if these are undefined, as they are for the blank tokenizer.
    tokens = {name: getattr(tokenizer, name) or "" for name in ("bos_token", "eos_token")}
    return partial(stock_apply, tokenizer, **tokens)


def _template_for_tools(tokenizer: PretrainedTokenizer, template: str | None) -> str:
    """Returns the template for a call with tools. Some tokenizers have a second one for that."""
    return tokenizer.get_chat_template(template, [{}])
