"""Builds fine-tuning samples from a tool conversation: python examples/fine_tuning_sample.py

Only what the model would have written gets a label. The template needs no `{% generation %}` tags.
Pass a model's name, or a folder, to use another tokenizer.
"""

import sys
from itertools import groupby
from typing import Any

from tokseam import StatefulTokenizer

IGNORED = -100  # The label that transformers leaves out of the loss.
# SmolLM2's own template has no place for tools.
TEMPLATE = """\
{% if tools %}<|im_start|>system
Tools: {{ tools|tojson }}<|im_end|>
{% endif %}
{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for call in m.tool_calls %}{{ call.function|tojson }}{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
SHELF = {"type": "object", "properties": {"shelf": {"type": "integer", "description": "From 1."}}}
TOOLS = [
    {"type": "function", "function": {"name": "look", "description": "Look.", "parameters": SHELF}}
]
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"shelf": 3}'}}
MESSAGES: list[dict[str, Any]] = [
    {"role": "user", "content": "What is on shelf 3?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "12 boxes of screws"},
    {"role": "assistant", "content": "Twelve boxes of screws."},
]


def main(model: str | None) -> None:
    tok = StatefulTokenizer.from_pretrained(model or "HuggingFaceTB/SmolLM2-135M-Instruct")
    template = None if model else TEMPLATE
    samples = tok.training_samples(MESSAGES, tools=TOOLS, chat_template=template, normalize=True)
    for sample in samples:  # A trainer takes `sample.ids.tolist()` and `sample.labels`.
        print(f"{len(sample.ids)} ids, and for each message {sample.counts}")
        for is_learnt, run in groupby(sample.labels, lambda label: label != IGNORED):
            if is_learnt:
                print("Learnt:", repr(tok.decode(run)))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
