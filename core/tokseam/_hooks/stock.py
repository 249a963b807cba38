"""Tells a library's own methods from tokseam's replacements, and from anyone else's.

*Stock* code is a library's own. We know what stock code does, and so can answer in its place. If a
subclass or a monkeypatch has replaced a method, it may do anything, and has to be called.
"""

import sys
import warnings
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

Method = Callable[..., Any]
# For each of our replacements, the method that it replaced.
_replaced: "weakref.WeakKeyDictionary[Method, Method]" = weakref.WeakKeyDictionary()


def replacing(stock: Method, replacement: Method) -> Method:
    """Notes that `replacement` is ours and answers as `stock` does, and returns it."""
    if replacement is not stock:
        _replaced[replacement] = stock
    return replacement


def stock_of(method: Method) -> Method:
    """Returns the method that lies under our replacements. Anyone else's is left in place."""
    while isinstance(method, FunctionType) and method in _replaced:
        method = _replaced[method]
    return method


def origin_of(method: object) -> str:
    """Returns where a method's code was written, or "" if it is not written in Python.

    It goes by the code's own module and name, so `functools.wraps` cannot disguise it. Our
    replacements are looked through, and so are decorators from the method's own library.

    >>> import functools, json
    >>> origin_of(json.JSONEncoder().encode)
    'json.encoder.JSONEncoder.encode'
    >>> origin_of(functools.wraps(json.dumps)(lambda value: "null"))
    'tokseam._hooks.stock.<lambda>'
    """
    function: Any = method
    if isinstance(function, MethodType):
        function = function.__func__
    function = stock_of(function)
    if not isinstance(function, FunctionType):
        return ""
    module = function.__globals__.get("__name__", "")
    if hasattr(function, "__wrapped__"):
        inner_origin = origin_of(function.__wrapped__)
        is_same_library = inner_origin.partition(".")[0] == module.partition(".")[0]
        if is_same_library:
            return inner_origin
    return f"{module}.{function.__code__.co_qualname}"


def is_stock(owner: object, name: str, modules: tuple[str, ...]) -> bool:
    """Tells whether the object's method is as one of these modules wrote it."""
    method = getattr(owner, name, None)
    if getattr(method, "__self__", None) is not owner:  # It may be stock, but another object's.
        return False
    module = origin_of(method).rsplit(".", 2)[0]  # Without the class and the method.
    return module in modules


def parameters_of(function: Any) -> str:
    """Returns the names of a method's parameters after `self`, or "?" if they cannot be read.

    A replacement is written for certain parameters, and comparing them notices a version of the
    library that has others.

    >>> parameters_of(lambda self, text, *args, verbose=True, **options: None)
    'text verbose'
    """
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, FunctionType):
        return "?"
    code = function.__code__
    return " ".join(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])


def warn(message: str) -> None:
    """Warns that something falls short.

    It never raises, even under `-W error`, as the app's call can still be answered correctly.
    """
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    except RuntimeWarning:
        print(message, file=sys.stderr)
