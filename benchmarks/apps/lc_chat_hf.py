"""ChatHuggingFace builds a prompt of 100K tokens for a local pipeline.

That is past the model's window, so `generate` is replaced and only the prompt is measured.
"""

import torch
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from transformers import pipeline

from benchmarks.apps.setting import SYSTEM, App, chat, question

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build() -> App:
    prompts = []

    def generate(input_ids: torch.Tensor, **_: object) -> torch.Tensor:
        prompts.append(input_ids.numpy().tobytes())
        return torch.cat([input_ids, torch.tensor([[504, 2988, 30]])], dim=1)

    generator = pipeline("text-generation", MODEL, device="cpu")
    generator.model.generate = generate
    model = ChatHuggingFace(llm=HuggingFacePipeline(pipeline=generator, model_id=MODEL))
    history = [("system", SYSTEM), *chat(190)]

    def ask(turn: int) -> str:
        history.append(("user", question(turn)))
        history.append(model.invoke(history, skip_prompt=True))
        return history[-1].content

    return App(ask, lambda: prompts[-1])
