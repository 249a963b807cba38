"""Carries the owners of a conversation's characters over to its ids."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokseam._chat.chat_map import ChatMap
from tokseam._chat.maps.owners import TEMPLATE, MappedText, Unmappable, spans_of
from tokseam._chat.maps.replies import assistant_mask_of
from tokseam._chat.maps.stripped import STRIPPED_REASONING, strips_reasoning
from tokseam._chat.maps.text_spans import TextSpan
from tokseam._chat.normalizing import Sources
from tokseam._chat.rendering import Messages, RenderedChat, encode_text, render_for_map
from tokseam._engine.handle import EngineHandle
from tokseam._hooks.stock import warn
from tokseam._ids import TokenIds, pack, to_bytes
from tokseam._render.rewrite import RewrittenTemplate
from tokseam._render.sandbox import UnsupportedConstruct


def map_chat(handle: EngineHandle, messages: Messages, /, **options: Any) -> ChatMap:
    """Returns the conversation's ids and where each comes from, or raises `Unmappable`."""
    rendered = render_for_map(handle, messages, **options)
    ids = encode_text(handle, rendered.text)
    chat = _mapped_text(rendered)
    mask = assistant_mask_of(chat)  # This also corrects `chat.owners`, so it comes first.
    owners = chat.owners
    if rendered.sources is not None:
        owners = owners_as_given(chat.text, owners, rendered.sources)

    last_characters = _last_characters(handle, rendered.text, ids)
    indices = owners[last_characters]
    has_message = indices != TEMPLATE
    counts = np.bincount(indices[has_message], minlength=len(messages))
    is_written = mask[last_characters] & has_message
    masked_replies = set(chat.owners[last_characters[is_written]].tolist())
    if strips_reasoning(chat, masked_replies):
        warn(STRIPPED_REASONING)
    return ChatMap(ids, indices.tolist(), is_written.astype(int).tolist(), counts.tolist())


def require_mappable(rendered: RenderedChat) -> RewrittenTemplate:
    """Returns the conversation's template, or raises `Unmappable` if we cannot watch it run."""
    if rendered.template is None:
        raise Unmappable("the tokenizer renders it with code of its own")
    if rendered.template.sandbox.obstacle:
        raise Unmappable(f"the template is not analysed, as {rendered.template.sandbox.obstacle}")
    if not all(isinstance(message, dict) for message in rendered.variables["messages"]):
        raise Unmappable("a message is not a dict")
    return rendered.template


def _mapped_text(rendered: RenderedChat) -> MappedText:
    """Renders the conversation again, and this time notes the owner of each character."""
    try:
        chat = MappedText(require_mappable(rendered).sandbox, rendered.variables)
    except UnsupportedConstruct as error:
        raise Unmappable(f"the template is not analysed, as {error}") from None
    # The texts need not be equal, since `continue_final_message` takes the end off the first.
    if not chat.text.startswith(rendered.text):
        raise Unmappable("the template wrote another text the second time")
    return chat


def _last_characters(handle: EngineHandle, text: str, ids: TokenIds) -> NDArray[np.intp]:
    """Returns the position in the text of each token's last character."""
    located = handle.reference.locate(text)
    if located is not None:
        located_ids, ends = located
        if pack(located_ids) == to_bytes(ids):
            return np.maximum(np.asarray(ends, np.intp) - 1, 0)
    raise Unmappable("the tokenizer does not say where its tokens lie")


def owners_as_given(
    text: str, adapted: NDArray[np.int32], sources: list[Sources]
) -> NDArray[np.int32]:
    """Translates the owners from indices of normalized messages to indices of the given ones.

    A message that normalizing made up has no source, and so counts as the template's own text.
    """
    owners = np.full(len(text), TEMPLATE, np.int32)
    spans_by_owner: dict[int, list[TextSpan]] = {}
    for span in spans_of(adapted):
        if span.message != TEMPLATE and sources[span.message]:
            spans_by_owner.setdefault(span.message, []).append(span)
    for owner, spans in spans_by_owner.items():
        first_origin, _ = sources[owner][0]
        for start, end, _ in spans:
            owners[start:end] = first_origin
        if len(sources[owner]) > 1:
            _divide_merged(text, spans, sources[owner], owners)
    return owners


def _divide_merged(
    text: str, spans: list[TextSpan], sources: Sources, owners: NDArray[np.int32]
) -> None:
    """Lets each later one of several merged messages take over where its own text begins.

    Their turn has several spans if the template writes the system prompt inside it.
    """
    turn = "".join(text[start:end] for start, end, _ in spans)
    positions = np.concatenate([np.arange(start, end) for start, end, _ in spans])
    searched_until = 0
    for order, (origin, source_text) in enumerate(sources):
        stripped = source_text.strip()  # Many templates trim a message's text.
        found = turn.find(stripped, searched_until)
        if found < 0:
            raise Unmappable("the template rewrites messages that had to be joined")
        if order > 0 and stripped:
            owners[positions[found:]] = origin
        searched_until = found + len(stripped)
