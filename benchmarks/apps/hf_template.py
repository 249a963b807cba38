"""Only transformers' apply_chat_template, on 100K tokens. It runs on every supported version."""

from transformers import AutoTokenizer

from benchmarks.apps.setting import App, chat, question


def build() -> App:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name, model_max_length=10**6)
    history = [{"role": role, "content": text} for role, text in chat(200)]

    def ask(turn: int) -> list[int]:
        history.append({"role": "user", "content": question(turn)})
        return tokenizer.apply_chat_template(history, return_dict=False)

    return App(ask)
