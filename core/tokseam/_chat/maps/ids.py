"""Carries the owners of a conversation's characters over to its ids."""

from typing import Any

import numpy as np

from tokseam._chat.chat_map import ChatMap
from tokseam._chat.maps.owners import TEMPLATE, MappedText, Unmappable
from tokseam._chat.maps.replies import assistant_mask_of
from tokseam._chat.normalizing import Sources
from tokseam._chat.rendering import Messages, render_for_map
from tokseam._engine.handle import EngineHandle
from tokseam._ids import pack, to_bytes
from tokseam._render.sandbox import UnsupportedConstruct


def map_chat(handle: EngineHandle, messages: Messages, /, **options: Any) -> ChatMap:
    found = render_for_map(handle, messages, **options)
    if found.sandbox is None:
        raise Unmappable("the tokenizer renders it with code of its own")
    if found.sandbox.obstacle:
        raise Unmappable(f"the template is not analysed, as {found.sandbox.obstacle}")
    if not all(isinstance(message, dict) for message in found.variables["messages"]):
        raise Unmappable("a message is not a dict")
    try:
        chat = MappedText(found.sandbox, found.variables)
    except UnsupportedConstruct as error:
        raise Unmappable(f"the template is not analysed, as {error}") from None
    if not chat.text.startswith(found.text):  # `continue_final_message` cuts the end off.
        raise Unmappable("the template wrote another text the second time")
    mask = assistant_mask_of(chat)
    owners = chat.owners if found.sources is None else _as_given(chat, found.sources)
    located = handle.reference.locate(found.text)
    if located is None or pack(located[0]) != to_bytes(found.ids):
        raise Unmappable("the tokenizer does not say where its tokens lie")
    last_characters = np.maximum(np.asarray(located[1], np.intp) - 1, 0)
    indices = owners[last_characters]
    counts = np.bincount(indices[indices != TEMPLATE], minlength=len(messages))
    written = mask[last_characters] & (indices != TEMPLATE)
    return ChatMap(found.ids, indices.tolist(), written.astype(int).tolist(), counts.tolist())


def _as_given(chat: MappedText, sources: list[Sources]) -> Any:
    """From normalized messages' indices. Of several that were joined, each starts at its text."""
    owners = np.full(len(chat.text), TEMPLATE, np.int32)
    for start, end, at in chat.spans():
        place = start
        for order, (origin, text) in enumerate(sources[at] if at != TEMPLATE else ()):
            found = chat.text.find(text.strip(), place, end) if len(sources[at]) > 1 else start
            if found < 0:
                raise Unmappable("the template rewrites messages that had to be joined")
            if not order or text.strip():
                owners[found if order else start : end] = origin
            place = found + len(text.strip())
    return owners
