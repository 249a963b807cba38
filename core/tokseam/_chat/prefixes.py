"""Finds out whether a template keeps each prompt as the start of the next, for `tokseam check`.

A model server reuses its work only up to the first token that differs from an earlier prompt. An
app may do nothing but append messages, and still lose that, because the template writes an old
message in a new way. So we play a few small conversations turn by turn, in the form that the
template takes, and compare each prompt with the one before.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from tokseam._chat.capabilities import capabilities_of
from tokseam._chat.normalizing import normalized
from tokseam._hooks.transformers import PretrainedTokenizer
from tokseam._messages import Json

# What each cause means, in the order in which they are reported.
_EXPLANATIONS = {
    "date": "it writes the date or time, so all that follows is read again when that changes",
    "default_date": "it writes the date or time, unless you give a system prompt",
    "system": "it moves the system prompt to the last turn, so the turn before is read again",
    "tools": "it moves the tools to the last user message, so the turn before is read again",
    "reasoning": "it drops earlier reasoning, so the replies and tool results since the previous "
    "user message are read again",
    "generation_prompt": "a stored reply does not begin with the generation prompt, so the last "
    "reply is read again",
    "tool_turn": "it rewrites a tool call or its result once more messages follow",
    "history": "it rewrites an earlier message once more messages follow",
}

# No template has these words in its own text.
_SYSTEM = "Zq7system"
_TOOL = "Zq7tool"
_DESCRIPTION = "Zq7description"
_THOUGHT = "Zq7thought"
_FIRST_QUESTION = "Zq7first"
_CALL_ID = "a1b2c3d4e"


class _Trial(NamedTuple):
    """A conversation, of which a model would be sent each start that it has to answer."""

    messages: list[Json]
    tools: list[Json] | None = None


def prefix_breaks(
    tokenizer: PretrainedTokenizer, template: str | None, apply: Callable[..., object]
) -> dict[str, str] | None:
    """Returns an explanation for each cause of a break, or None if no trial could be rendered.

    Args:
        template: The template to try in place of the tokenizer's own.
        apply: The tokenizer's stock `apply_chat_template`.
    """

    def render(trial: _Trial, *, now: str = "2001-01-11") -> str:
        """Returns the prompt, or an empty string if the template refuses the conversation."""
        try:
            source = tokenizer.get_chat_template(template, trial.tools)
            capabilities = capabilities_of(source, with_tools=bool(trial.tools))
            chat = normalized(trial.messages, trial.tools, capabilities)
            prompt = apply(
                chat.messages,
                tools=chat.tools,
                chat_template=_with_clock_stopped(source, now),
                tokenize=False,
                add_generation_prompt=True,
            )
        except Exception:  # A template is a program, and may refuse with any error.
            return ""
        return str(prompt)

    causes: set[str] = set()
    has_compared = False
    for trial in _trials():
        turns = [(turn, render(turn)) for turn in _turns(trial)]
        for (turn, earlier), (_, later) in pairwise(turns):
            if not earlier or not later:
                continue
            has_compared = True
            causes.update(_causes(turn, earlier, later))
            if render(turn, now="2002-02-12") != earlier:
                has_system = turn.messages[0]["role"] == "system"
                causes.add("date" if has_system else "default_date")
    if not has_compared:
        return None
    if _drops_reasoning_of_answers(render):
        causes.add("reasoning")
    if "date" in causes:
        causes.discard("default_date")
    if "reasoning" in causes:  # A call with no reasoning loses its empty block by the same rule.
        causes.discard("tool_turn")
    return {cause: text for cause, text in _EXPLANATIONS.items() if cause in causes}


def _trials() -> Iterator[_Trial]:
    """Yields a chat and an agent's run, each with a system prompt and without."""
    function = {"name": _TOOL, "arguments": {"a": "Zq7argument"}}
    call = _message("assistant", "")
    call["tool_calls"] = [{"id": _CALL_ID, "type": "function", "function": function}]
    result = {**_message("tool", "Zq7result"), "tool_call_id": _CALL_ID}
    properties = {"a": {"type": "string", "description": "."}}
    parameters = {"type": "object", "properties": properties, "required": ["a"]}
    schema = {"name": _TOOL, "description": _DESCRIPTION, "parameters": parameters}
    tools = [{"type": "function", "function": schema}]

    question = _message("user", _FIRST_QUESTION)
    later_turns = [
        _message("assistant", "Zq7answer"),
        _message("user", "Zq7second"),
        _message("assistant", "Zq7again"),
        _message("user", "Zq7third"),
    ]
    for start in ([question], [_message("system", _SYSTEM), question]):
        yield _Trial([*start, *later_turns])
        yield _Trial([*start, call, result, *later_turns], tools)
        yield _Trial([*start, {**call, "reasoning_content": _THOUGHT}, result, *later_turns], tools)


def _turns(trial: _Trial) -> Iterator[_Trial]:
    """Yields each start of the conversation that ends in a question or in a tool's result."""
    for length, message in enumerate(trial.messages, start=1):
        if message["role"] in ("user", "tool"):
            yield trial._replace(messages=trial.messages[:length])


def _causes(turn: _Trial, earlier: str, later: str) -> list[str]:
    """Says why the `later` prompt does not begin with `earlier`, which is the prompt of `turn`."""
    if later.startswith(earlier):
        return []
    causes = []
    if _has_moved(_SYSTEM, earlier, later):
        causes.append("system")
    if _has_moved(_DESCRIPTION, earlier, later):
        causes.append("tools")
    if _THOUGHT in earlier and _THOUGHT not in later:
        causes.append("reasoning")
    if causes:
        return causes

    last_message = turn.messages[-1]
    through_last_message = "".join(earlier.rpartition(last_message["content"])[:2])
    if later.startswith(through_last_message):
        return ["generation_prompt"]
    if last_message["role"] == "tool":
        return ["tool_turn"]
    return ["history"]


def _has_moved(word: str, earlier: str, later: str) -> bool:
    """Tells whether the word now follows the first question, and at a greater distance."""
    if word not in earlier or word not in later:
        return False
    distance_before = earlier.rfind(word) - earlier.find(_FIRST_QUESTION)
    distance_now = later.rfind(word) - later.find(_FIRST_QUESTION)
    return distance_now > max(distance_before, 0)


def _drops_reasoning_of_answers(render: Callable[[_Trial], str]) -> bool:
    """Tells whether the next prompt lacks the reasoning that the model wrote before its answer.

    No earlier prompt held that reasoning, so comparing prompts cannot show this. But the server
    has cached what the model wrote, and can use none of it.
    """
    question = _message("user", _FIRST_QUESTION)
    in_a_field = {**_message("assistant", "Zq7answer"), "reasoning_content": _THOUGHT}
    in_the_text = _message("assistant", f"<think>\n{_THOUGHT}\n</think>\n\nZq7answer")

    def is_dropped(answer: Json) -> bool:
        prompt = render(_Trial([question, answer, _message("user", "Zq7second")]))
        return bool(prompt) and _THOUGHT not in prompt

    if not is_dropped(in_a_field):
        return False
    # A template that knows nothing of reasoning ignores the field too, and leaves the text alone.
    knows_the_field = _THOUGHT in render(_Trial([question, in_a_field]))
    return knows_the_field or is_dropped(in_the_text)


def _with_clock_stopped(source: str, now: str) -> str:
    """Returns the template with a macro that takes the place of transformers' `strftime_now`."""
    return "{% macro strftime_now(format) %}" + now + "{% endmacro %}{{ '' }}" + source


def _message(role: str, text: str) -> Json:
    return {"role": role, "content": text}
