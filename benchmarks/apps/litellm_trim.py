"""LiteLLM's trim_messages cuts a chat of 100K tokens down to 80K."""

from litellm.utils import trim_messages

from benchmarks.apps.setting import App, chat, question


def build() -> App:
    history = [{"role": role, "content": text} for role, text in chat(200)]

    def ask(turn: int) -> object:
        history.append({"role": "user", "content": question(turn)})
        return trim_messages(history, "gpt-4o", max_tokens=80_000)

    return App(ask)
