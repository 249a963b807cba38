"""Gemini's generateContent, streamGenerateContent and countTokens."""

import base64
import re
from collections.abc import Iterator

from tests.support.hosted.caches import Cache
from tests.support.hosted.ledger import Call, Refusal
from tests.support.hosted.model import Model, pieces
from tests.support.hosted.prompts import Prompt, as_json, without

SIGNATURE = "thoughtSignature"
# Google documents this as the signature for a call that Gemini did not make.
SKIP = b"skip_thought_signature_validator"


def signature_of(name: str) -> str:
    return base64.b64encode(f"signed call of {name}".encode()).decode()


def decoded(signature: str) -> bytes:
    """Decodes either alphabet of base64, as Google's JSON does."""
    if signature.encode() == SKIP:
        return SKIP
    try:
        return base64.urlsafe_b64decode(signature + "==")
    except ValueError:
        return b""


def camel(fields: dict) -> dict:
    """Google accepts a field's name in snake case too, and the SDK sends some that way."""
    return {
        re.sub("_(.)", lambda letter: letter[1].upper(), key): value
        for key, value in fields.items()
    }


class GenerateContent:
    name = "gemini"

    def __init__(self, model: Model, cache: Cache) -> None:
        self.model = model
        self.cache = cache

    def count(self, call: Call) -> dict:
        call.tokens = self._prompt(call, call.body.get("generateContentRequest", call.body)).tokens
        return {"totalTokens": call.tokens}

    def reply(self, call: Call) -> dict:
        prompt = self._prompt(call, call.body)
        check_pairs(call.body["contents"])
        turn = current_turn(call.body["contents"])
        check_signatures(turn)
        self.cache.bill_any_prefix(call, prompt)
        thoughts = self._thoughts(call.body)
        said = self._parts(call.body, sum(len(names(each, "functionCall")) for each in turn))
        thought_tokens = prompt.size_of(thoughts)
        said_tokens = prompt.size_of([without(part, SIGNATURE) for part in said])
        call.output = thought_tokens + said_tokens
        usage = {
            "promptTokenCount": call.tokens,
            "cachedContentTokenCount": call.read,
            "candidatesTokenCount": said_tokens,
            "thoughtsTokenCount": thought_tokens,
            "totalTokenCount": call.tokens + call.output,
        }
        content = {"role": "model", "parts": thoughts + said}
        return {
            "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
            # Google leaves out a count that is zero.
            "usageMetadata": {key: count for key, count in usage.items() if count},
            "modelVersion": call.model,
            "responseId": self.model.serial(),
        }

    def _prompt(self, call: Call, body: dict) -> Prompt:
        if not body.get("contents"):
            raise Refusal("contents is not specified.")
        prompt = Prompt(call.model, self.model.options.characters_per_token)
        for part in (body.get("systemInstruction") or {}).get("parts", []):
            prompt.add("system", part)
        for tool in body.get("tools") or []:
            prompt.add("tools", tool)
        for content in body["contents"]:
            if not content.get("parts"):
                raise Refusal("contents.parts must not be empty.")
            for part in content["parts"]:
                prompt.add(content.get("role", "user"), without(part, SIGNATURE))
                call.thinking += decoded(part.get(SIGNATURE) or "") not in (b"", SKIP)
        return prompt

    def _thoughts(self, body: dict) -> list[dict]:
        settings = camel((body.get("generationConfig") or {}).get("thinkingConfig") or {})
        if settings.get("includeThoughts") and self.model.options.thinking_tokens:
            return [{"text": self.model.thought(), "thought": True}]
        return []

    def _parts(self, body: dict, made: int) -> list[dict]:
        schemas = {}
        for tool in body.get("tools") or []:
            for function in map(camel, camel(tool).get("functionDeclarations") or []):
                schema = function.get("parameters") or function.get("parametersJsonSchema")
                schemas[function["name"]] = schema
        calling = (body.get("toolConfig") or {}).get("functionCallingConfig") or {}
        calls = self.model.tool_calls(schemas, made)
        if not calls or calling.get("mode") == "NONE":
            return [{"text": self.model.answer()}]
        parts = [{"functionCall": {"name": call.name, "args": call.arguments}} for call in calls]
        # Of parallel calls, only the first is signed.
        parts[0][SIGNATURE] = signature_of(calls[0].name)
        return parts

    def events(self, body: dict, reply: dict) -> Iterator[str]:
        parts = reply["candidates"][0]["content"]["parts"]
        texts = [part for part in parts if "text" in part]
        chunks = [[part | {"text": piece}] for part in texts for piece in pieces(part["text"])]
        if len(texts) < len(parts):
            chunks.append(parts[len(texts) :])
        for chunk in chunks:
            candidate = {"index": 0, "content": {"role": "model", "parts": chunk}}
            event = reply | {"candidates": [candidate]}
            if chunk is chunks[-1]:
                candidate["finishReason"] = "STOP"
            else:
                del event["usageMetadata"]
            yield f"data: {as_json(event)}"

    def error(self, message: str) -> dict:
        return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


def names(content: dict, kind: str) -> list[str]:
    return sorted(part[kind]["name"] for part in content["parts"] if kind in part)


def current_turn(contents: list[dict]) -> list[dict]:
    """Returns what follows the user's last content that is not a function's response."""
    for at in reversed(range(len(contents))):
        if contents[at].get("role") != "model" and not names(contents[at], "functionResponse"):
            return contents[at + 1 :]
    return contents


def check_pairs(contents: list[dict]) -> None:
    if names(contents[0], "functionCall"):
        raise Refusal("A function call turn must come after a user or function response turn.")
    waiting: list[str] = []
    for content in [*contents, {"parts": []}]:
        if names(content, "functionResponse") != waiting:
            raise Refusal(
                "A function response turn must come immediately after a function call turn, "
                "with one response for each call."
            )
        waiting = names(content, "functionCall")


def check_signatures(turn: list[dict]) -> None:
    for content in turn:
        first = next((part for part in content["parts"] if "functionCall" in part), None)
        if first is None:
            continue
        name = first["functionCall"]["name"]
        if decoded(first.get(SIGNATURE) or "") not in (decoded(signature_of(name)), SKIP):
            raise Refusal(f"The function call `{name}` is missing a valid thought_signature.")
