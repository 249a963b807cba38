"""What a call gives or raises, in a form that compares types as well as values."""

import sys

import numpy as np


def described(value):
    """So that a tuple, an int32 or a tensor on another device does not pass for stock's."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.device, value.tolist()
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.flags.writeable, repr(value.tolist())
    if hasattr(value, "items"):
        return type(value), [(key, described(item)) for key, item in value.items()]
    return type(value), repr(value)


def outcome(call, *args, **kwargs):
    try:
        return described(call(*args, **kwargs))
    except Exception as error:
        return type(error), str(error)
