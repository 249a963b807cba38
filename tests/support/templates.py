"""The real chat templates in the trl wheel."""

from functools import cache

from tests.support import zoo

QUICK = ("smollm2", "qwen3", "llama3_1", "gptoss")  # What a quick run takes of a sweep.


def names() -> list[str]:
    return sorted(file.stem for file in (zoo.package("trl") / "chat_templates").glob("*.jinja"))


@cache
def template(name: str) -> str:
    return (zoo.package("trl") / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def with_own_chat(prefix):
    """A tokenizer whose class puts these ids before a conversation's, and not in its text."""
    from transformers import PreTrainedTokenizerFast

    class Prefixed(PreTrainedTokenizerFast):
        def apply_chat_template(self, conversation, tokenize=True, **options):
            result = super().apply_chat_template(conversation, tokenize=tokenize, **options)
            return [*prefix, *result] if tokenize else result

    return Prefixed(tokenizer_object=zoo.load("smollm2"), chat_template=template("smollm2"))
