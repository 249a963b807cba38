"""Expand the image placeholders of a chat into the ids that a LLaVA-style model expects."""

from transformers import AutoTokenizer

from tokseam import StatefulTokenizer
from tokseam.placeholders import Placeholder, expand

# A vision model's tokenizer has the token already. This small one is quick to download.
reference = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
reference.add_special_tokens({"extra_special_tokens": ["<image>"]})
image_id = reference.convert_tokens_to_ids("<image>")
tok = StatefulTokenizer(reference)

messages = [
    {"role": "user", "content": "<image>\nWhat is this?"},
    {"role": "assistant", "content": "A lighthouse."},
    {"role": "user", "content": "<image>\nIs this the same one?"},
]
sizes = [(640, 480), (500, 500)]


def patches(size: tuple[int, int]) -> list[int]:
    """One id for each patch of 14 pixels, once the shorter side is scaled to 336."""
    width, height = (side * 336 // min(size) for side in size)
    return [image_id] * (width // 14 * (height // 14))


modalities = {"image": Placeholder([image_id], sizes, content=patches)}
prompt = tok.encode_chat(messages, add_generation_prompt=True)
ids, ranges = expand(prompt, modalities)
print(f"{len(prompt)} ids became {len(ids)}. The images are at {ranges['image']}.")
