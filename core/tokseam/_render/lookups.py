"""Spares transformers' Jinja sandbox from reaching the same verdict for every message.

Its attribute lookups are much of a render in full, as at first sight. What a template may touch
is still the sandbox's own decision.
"""

from typing import Any

_DICT_ATTRIBUTES = frozenset(dir(dict))
_VERDICTS = 4096  # A template can make up names without end.


def add_shortcuts(sandbox: Any) -> None:
    look_up, judge = sandbox.getattr, sandbox.is_safe_attribute
    verdicts: dict[tuple[type, str], bool] = {}

    def getattr(value: Any, name: str) -> Any:
        # `message.role` ends here anyway, after an AttributeError.
        if type(value) is dict and name in value and name not in _DICT_ATTRIBUTES:
            return value[name]
        return look_up(value, name)

    def is_safe_attribute(value: Any, name: str, attribute: Any) -> bool:
        """The sandbox goes by the type and the name alone."""
        verdict = verdicts.get((type(value), name))
        if verdict is None:
            verdict = bool(judge(value, name, attribute))
            if len(verdicts) < _VERDICTS:
                verdicts[type(value), name] = verdict
        return verdict

    sandbox.getattr, sandbox.is_safe_attribute = getattr, is_safe_attribute
