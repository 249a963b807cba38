"""The scripted model, which calls a tool a few times in each turn and then answers."""

import itertools
from typing import NamedTuple

from tests.support.hosted.options import Options


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: dict


class Model:
    """All that it says holds a serial number, so no two replies are the same."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._serials = itertools.count(1)

    def serial(self) -> str:
        return f"{next(self._serials):06}"

    def tool_calls(self, schemas: dict[str, dict | None], made: int) -> list[ToolCall]:
        """Returns the next calls in a turn that has `made` some, or none if it is time to answer.

        `schemas` has the schema of each client tool that is available.
        """
        if not schemas:
            return []
        name = self.options.tool if self.options.tool in schemas else next(iter(schemas))
        schema = {**(schemas[name] or {}), "type": "object"}
        calls = []
        for _ in range(min(self.options.parallel, self.options.calls - made)):
            serial = self.serial()
            calls.append(ToolCall(serial, name, example(schema, int(serial), schema)))
        return calls

    def answer(self) -> str:
        return self._text("Answer", self.options.answer_tokens)

    def thought(self) -> str:
        return self._text("Thought", self.options.thinking_tokens)

    def _text(self, word: str, tokens: int) -> str:
        sentence = f"{word} {self.serial()}."
        repeats = round(tokens * self.options.characters_per_token / (len(sentence) + 1))
        return " ".join([sentence] * max(repeats, 1))


def example(schema: dict, number: int, root: dict, depth: int = 0) -> object:
    """Returns a value that fits a JSON schema, and that differs with `number` where it can."""
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        schema = root[section][name]
    if "const" in schema:
        return schema["const"]
    if schema.get("enum"):
        return schema["enum"][number % len(schema["enum"])]
    for key in ("anyOf", "any_of", "oneOf", "allOf"):
        if schema.get(key):
            return example(schema[key][0], number, root, depth)
    kind = schema.get("type", "string")
    if isinstance(kind, list):
        kind = kind[0]
    match kind.lower():
        case "object":
            # A schema may refer to itself, so the nesting has to stop somewhere.
            fields = schema.get("properties", {}) if depth < 4 else {}
            return {key: example(field, number, root, depth + 1) for key, field in fields.items()}
        case "array":
            return [example(schema.get("items", {}), number, root, depth + 1)]
        case "integer" | "number":
            return min(max(number, schema.get("minimum", number)), schema.get("maximum", number))
        case "boolean":
            return number % 2 == 0
        case "null":
            return None
    return f"item {number:06}"


def pieces(text: str) -> list[str]:
    """Splits a text into the two or three pieces that a stream sends."""
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]
