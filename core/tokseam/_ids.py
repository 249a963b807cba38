"""Holds token ids as an immutable sequence over shared buffers.

The engine keeps each piece's ids in a buffer. A `TokenIds` only refers to those buffers, so a long
text's ids are returned without being copied, and without a Python `int` for each.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from operator import index as as_index
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from tokseam._errors import InvalidInput, InvalidType

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

ID_BYTES = 4  # An id is an unsigned 32-bit integer, as many vocabularies outgrow 16 bits.
_MAX_IDS_IN_REPR = 16  # Of more than would fit on a line, `repr` shows only the first few.


def pack(ids: Iterable[int]) -> bytes:
    """Returns the ids as a buffer: unsigned 32-bit integers in the machine's byte order."""
    if type(ids) is not list:  # `array` is quickest with a list, and would take bytes as packed.
        ids = list(ids)
    return array("I", ids).tobytes()


class TokenIds(Sequence[int]):
    """An immutable sequence of ids. `len` is O(1); `tolist()` and `np.asarray` copy them out.

    It equals a list or a tuple of the same ids, and can be sliced and added like one:

    >>> ids = TokenIds([9906, 11, 1917])
    >>> ids == [9906, 11, 1917]
    True
    >>> ids[1:] + [0]
    TokenIds([11, 1917, 0])
    """

    __slots__ = ("_buffers", "_length", "_starts")
    _buffers: Sequence[bytes]
    _length: int
    _starts: "array[int] | None"  # Each buffer's offset in bytes. The first subscript fills it in.

    def __init__(self, ids: Iterable[int] = ()) -> None:
        try:
            buffer = pack(ids)
        except OverflowError:
            raise InvalidInput(
                "An id must be from 0 to 2**32 - 1. Keep labels in a list."
            ) from None
        except TypeError as error:
            raise InvalidType(f"ids must be an iterable of integers: {error}.") from error
        self._buffers = (buffer,)
        self._length = len(buffer) // ID_BYTES
        self._starts = None

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> "TokenIds": ...
    def __getitem__(self, index: int | slice) -> "int | TokenIds":
        if self._starts is None:
            self._starts = array("q", accumulate(map(len, self._buffers), initial=0))
        starts = self._starts
        if isinstance(index, slice):
            return self._slice(index, starts)

        position = as_index(index)
        if not -self._length <= position < self._length:
            raise IndexError("token index out of range")
        offset = position % self._length * ID_BYTES
        buffer_index = bisect_right(starts, offset) - 1
        ids = memoryview(self._buffers[buffer_index]).cast("I")
        return ids[(offset - starts[buffer_index]) // ID_BYTES]

    def _slice(self, index: slice, starts: "array[int]") -> "TokenIds":
        """Returns a slice. With a step of 1, it shares all its buffers but the first and last."""
        start, stop, step = index.indices(self._length)
        if step != 1:
            return from_buffers([memoryview(to_bytes(self)).cast("I")[index].tobytes()])
        if start >= stop:
            return TokenIds()
        first = bisect_right(starts, start * ID_BYTES) - 1
        last = bisect_left(starts, stop * ID_BYTES) - 1
        buffers = list(self._buffers[first : last + 1])
        # The end is trimmed first, since the first and the last buffer may be the same one.
        buffers[-1] = buffers[-1][: stop * ID_BYTES - starts[last]]
        buffers[0] = buffers[0][start * ID_BYTES - starts[first] :]
        return from_buffers(buffers, stop - start)

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(memoryview(buffer).cast("I") for buffer in self._buffers)

    def __reversed__(self) -> Iterator[int]:
        return reversed(self.tolist())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TokenIds):
            return self._length == other._length and to_bytes(self) == to_bytes(other)
        if isinstance(other, list | tuple):
            return self._length == len(other) and self.tolist() == list(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self))  # It equals that tuple, and so must hash like it.

    def __add__(self, other: "TokenIds | list[int] | tuple[int, ...]") -> "TokenIds | list[int]":
        """The sum is a plain list if `other` holds what is no id, such as the label -100."""
        if isinstance(other, list | tuple):
            try:
                other = TokenIds(other)
            except InvalidInput:
                return [*self.tolist(), *other]
        if not isinstance(other, TokenIds):
            return NotImplemented
        return joined(self, other)

    def __radd__(self, other: list[int] | tuple[int, ...]) -> "TokenIds | list[int]":
        if not isinstance(other, list | tuple):
            return NotImplemented
        try:
            return joined(TokenIds(other), self)
        except InvalidInput:
            return [*other, *self.tolist()]

    def __array__(
        self, dtype: "DTypeLike | None" = None, copy: bool | None = None
    ) -> "NDArray[Any]":
        import numpy as np

        if copy is False:
            raise ValueError("TokenIds cannot become an array without a copy.")
        # An array over `bytes` would be read-only.
        ids = np.frombuffer(bytearray().join(self._buffers), np.uint32)
        if dtype is None:
            return ids
        return ids.astype(dtype, copy=False)

    def __reduce__(self) -> tuple[type["TokenIds"], tuple[list[int]]]:
        return TokenIds, (self.tolist(),)

    def __repr__(self) -> str:
        if self._length <= _MAX_IDS_IN_REPR:
            return f"TokenIds({self.tolist()})"
        first_ids = ", ".join(map(str, self[: _MAX_IDS_IN_REPR // 2]))
        return f"TokenIds([{first_ids}, ...], {self._length} ids)"

    def tolist(self) -> list[int]:
        """Returns the ids as a new list, for JSON and for code that changes them."""
        return memoryview(to_bytes(self)).cast("I").tolist()


def from_buffers(buffers: Sequence[bytes], length: int | None = None) -> TokenIds:
    """Wraps buffers without copying them. The caller must never change the sequence afterwards.

    Args:
        length: The number of ids, if the caller knows it. That spares going through the buffers.
    """
    if length is None:
        length = sum(map(len, buffers)) // ID_BYTES
    ids = TokenIds.__new__(TokenIds)
    ids._buffers = buffers
    ids._length = length
    ids._starts = None
    return ids


def to_bytes(ids: TokenIds) -> bytes:
    """Returns all the ids as one buffer."""
    return b"".join(ids._buffers)


def joined(left: TokenIds, right: TokenIds) -> TokenIds:
    """Returns the ids of one followed by those of the other, and shares the buffers of both."""
    return from_buffers([*left._buffers, *right._buffers], len(left) + len(right))


# What the engine gives where the caller often wants only a length or a list. An array is how a
# short text's ids are cached, and making a `TokenIds` of it would cost as much as the lookup.
Ids: TypeAlias = "TokenIds | array[int]"


def as_token_ids(ids: Ids) -> TokenIds:
    """Returns the ids as a `TokenIds`, which is what users are given."""
    if not isinstance(ids, array):
        return ids
    # This is `from_buffers` written out, as it runs for every short text.
    wrapped = TokenIds.__new__(TokenIds)
    wrapped._buffers = (ids.tobytes(),)
    wrapped._length = len(ids)
    wrapped._starts = None
    return wrapped
