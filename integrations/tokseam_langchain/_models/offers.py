"""Works out which tools a call shows, which it forces, and what that constrains the reply to."""

from typing import Any, NamedTuple

from tokseam import InvalidInput
from tokseam.extension import warn
from tokseam_langchain._messages import ToolSchemas
from tokseam_langchain._models.constraints import Constraint, pop_constraint

# Servers take one constraint at a time, so we add none to a call that has one of these.
_OWN_CONSTRAINTS = {"json_schema", "grammar", "regex", "ebnf", "structured_outputs", "guided_json"}


class ToolOffer(NamedTuple):
    """What a call's tools and its `tool_choice` come to."""

    shown: ToolSchemas | None  # The tools in the prompt.
    forced: list[str]  # The model must call one of these, if there are any.


def offer_of(tools: ToolSchemas, choice: object) -> ToolOffer:
    """Reads `tool_choice` in any of its forms, and raises if it does not fit the tools."""
    names = [tool["function"]["name"] for tool in tools]
    match choice:
        case None | False | "auto":
            return ToolOffer(tools or None, forced=[])
        case "none":
            return ToolOffer(None, forced=[])
        case True | "any" | "required" if tools:
            return ToolOffer(tools, forced=names)
        case str(name) | {"function": {"name": name}} if name in names:
            return ToolOffer(tools, forced=[name])
    raise InvalidInput(
        f'tool_choice must be "auto", "none", "any" with tools, or one of {names}, not {choice!r}.'
    )


def constraint_of(options: dict[str, Any], offer: ToolOffer) -> Constraint | None:
    """Pops `response_format` and `strict`, and returns what the reply is constrained to."""
    is_strict = options.pop("strict", False)
    constraint = pop_constraint(options)
    if not offer.shown:
        return constraint
    if constraint:
        warn(
            "response_format does not go with tools: a server either ignores it or lets the model "
            "call none. For an agent, pass ToolStrategy(schema)."
        )
        options["response_format"] = constraint.response_format
        return None
    if not is_strict or _OWN_CONSTRAINTS & options.keys() or len(offer.forced) != 1:
        return None
    functions = {tool["function"]["name"]: tool["function"] for tool in offer.shown}
    parameters = functions[offer.forced[0]].get("parameters") or {"type": "object"}
    return Constraint.of_schema(parameters, is_optional=True)
