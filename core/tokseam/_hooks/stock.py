"""Tells a library's own methods from tokseam's replacements, and from anyone else's."""

import sys
import warnings
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

Method = Callable[..., Any]
_replaced: "weakref.WeakKeyDictionary[Method, Method]" = weakref.WeakKeyDictionary()


def replacing(stock: Method, replacement: Method) -> Method:
    """Note that `replacement` is ours, and answers as `stock` does."""
    if replacement is not stock:
        _replaced[replacement] = stock
    return replacement


def stock_of(method: Method) -> Method:
    """What stood in the method's place before our replacements, and before no one else's."""
    while isinstance(method, FunctionType) and method in _replaced:
        method = _replaced[method]
    return method


def origin_of(method: Any) -> str:
    """Where a method's code was written, as in "tiktoken.core.Encoding.encode", or "".

    `functools.wraps` cannot disguise it. A library's own decorators are looked through.
    """
    function: Any = stock_of(method.__func__ if isinstance(method, MethodType) else method)
    if not isinstance(function, FunctionType):
        return ""
    module = function.__globals__.get("__name__", "")
    if hasattr(function, "__wrapped__"):
        inner = origin_of(function.__wrapped__)
        if inner.partition(".")[0] == module.partition(".")[0]:
            return inner
    return f"{module}.{function.__code__.co_qualname}"


def is_stock(owner: object, name: str, modules: tuple[str, ...]) -> bool:
    """Whether the object's method is as one of these modules wrote it."""
    method = getattr(owner, name, None)
    is_its_own = getattr(method, "__self__", None) is owner
    return is_its_own and origin_of(method).rsplit(".", 2)[0] in modules


def parameters_of(function: Any) -> str:
    """The names of a method's parameters after `self`, without `*args` and `**kwargs`."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, FunctionType):
        return "?"
    code = function.__code__
    return " ".join(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])


def warn(message: str) -> None:
    """Say that something falls short, and go on. It never raises, even under `-W error`."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    except RuntimeWarning:
        print(message, file=sys.stderr)
