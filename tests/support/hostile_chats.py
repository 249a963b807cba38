"""Arguments of a tool call that cannot be written as JSON."""


def _deep():
    arguments = {}
    for _ in range(20_000):
        arguments = {"a": arguments}
    return arguments


def _circular():
    arguments = {}
    arguments["a"] = arguments
    return arguments


BAD_ARGUMENTS = {"deep": _deep, "circular": _circular, "tuple key": lambda: {"a": {(1, 2): 3}}}
