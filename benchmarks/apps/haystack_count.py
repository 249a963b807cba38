"""Haystack's TiktokenCounter keeps a chat of 100K tokens within a budget, dropping old turns."""

from haystack.dataclasses import ChatMessage
from haystack.token_counters import TiktokenCounter

from benchmarks.apps.setting import App, chat, prose, question


def build() -> App:
    counter, kinds = TiktokenCounter(), (ChatMessage.from_user, ChatMessage.from_assistant)
    history = [kinds[role != "user"](text) for role, text in chat(200)]
    budget = counter.count(history)

    def ask(turn: int) -> int:
        history.extend([kinds[0](question(turn)), kinds[1](prose(turn + 6000, 1800))])
        while (tokens := counter.count(history)) > budget:
            del history[:2]
        return tokens

    return App(ask)
