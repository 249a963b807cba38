"""What programs can name: functions, classes, members, arguments, flags and routes."""

import importlib
import inspect

import typer

from tests.released import samples

MODULES = (
    *("tokseam", "tokseam.placeholders", "tokseam_langchain", "tokseam_llama_index"),
    *(f"tokseam_langchain.{name}" for name in ("callbacks", "chat_models", "embeddings", "llms")),
    "tokseam_langchain.middleware",
    *(f"tokseam_llama_index.{name}" for name in ("embeddings", "memory", "tokenizer")),
)


def _arguments(name, function):
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{name}(*, {parameter.name})"
        elif parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name}(**)"
        else:
            yield f"{name}({at}: {parameter.name})"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name} is optional)"


def _members(name, cls):
    for base in cls.__mro__[1:]:
        if base.__module__ == "builtins":
            yield f"{name} is a {base.__name__}"
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tokseam")]
    for member in {m for base in ours for m in (*vars(base), *inspect.get_annotations(base))}:
        if member == "__init__" or not member.startswith(("_", "model_config", "model_post")):
            yield f"{name}.{member}"
            if inspect.isroutine(value := getattr(cls, member, None)):
                yield from _arguments(f"{name}.{member}", value)


def _python():
    for module in map(importlib.import_module, MODULES):
        own = [
            n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        for export in getattr(module, "__all__", [n for n in own if not n.startswith("_")]):
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            yield name
            if module.__name__.startswith(("tokseam_langchain.", "tokseam_llama_index.")):
                continue  # The package lists it too.
            if inspect.isclass(value):
                yield from _members(name, value)
            elif inspect.isfunction(value):
                yield from _arguments(name, value)


def _flags(name, command):
    yield name
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield from [f"{name} {flag}"] if flag.startswith("-") else []
    for word, inner in getattr(command, "commands", {}).items():
        yield from _flags(f"{name} {word}", inner)


def _commands():
    from tokseam._cli import app, run

    yield from _flags("$ tokseam", typer.main.get_command(app.build()))
    yield from (f"$ tokseam run {flag}" for flag in run._parser()._option_string_actions)


def _routes():
    from tokseam import StatefulTokenizer
    from tokseam_server._app import build
    from tokseam_server._settings import ServiceSettings

    schema = build(StatefulTokenizer(samples.encoding()), ServiceSettings(["m"])).openapi()
    for path, methods in schema["paths"].items():
        yield from (f"{method.upper()} {path}" for method in methods)
    for body, described in schema["components"]["schemas"].items():
        yield from (f"JSON {body}.{field}" for field in described.get("properties", ()))


def surface():
    return sorted({*_python(), *_commands(), *_routes()})
