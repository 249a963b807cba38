"""Token ids as an immutable sequence over shared buffers."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from operator import index as as_index
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from tokseam._errors import InvalidInput, InvalidType

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

ID_BYTES = 4  # Bytes in an id.


def pack(ids: Iterable[int]) -> bytes:
    """Ids as a chunk: native unsigned 32-bit integers, the form in which the engine holds them."""
    return array("I", ids if type(ids) is list else list(ids)).tobytes()


class TokenIds(Sequence[int]):
    """An immutable sequence of ids. `len` is O(1); `tolist()` and `np.asarray` copy them out."""

    __slots__ = ("_buffers", "_length", "_starts")
    _buffers: Sequence[bytes]
    _length: int
    _starts: "array[int] | None"

    def __init__(self, ids: Iterable[int] = ()) -> None:
        try:
            buffer = pack(ids)
        except OverflowError:
            raise InvalidInput(
                "An id must be from 0 to 2**32 - 1. Keep labels in a list."
            ) from None
        except TypeError as error:
            raise InvalidType(f"ids must be an iterable of integers: {error}.") from error
        self._buffers, self._length, self._starts = (buffer,), len(buffer) // ID_BYTES, None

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
        if not isinstance(index, slice):
            position = as_index(index)
            if not -self._length <= position < self._length:
                raise IndexError("token index out of range")
            offset = position % self._length * ID_BYTES
            at = bisect_right(starts, offset) - 1
            return memoryview(self._buffers[at]).cast("I")[(offset - starts[at]) // ID_BYTES]
        start, stop, step = index.indices(self._length)
        if step != 1:
            return from_buffers([memoryview(to_bytes(self)).cast("I")[index].tobytes()])
        if start >= stop:
            return TokenIds()
        first, last = (
            bisect_right(starts, start * ID_BYTES) - 1,
            bisect_left(starts, stop * ID_BYTES) - 1,
        )
        buffers = list(self._buffers[first : last + 1])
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
        return hash(tuple(self))

    def __add__(self, other: "TokenIds | list[int] | tuple[int, ...]") -> "TokenIds | list[int]":
        """The sum is a plain list if `other` holds what is no id, such as the label -100."""
        if isinstance(other, list | tuple):
            try:
                other = TokenIds(other)
            except InvalidInput:
                return [*self.tolist(), *other]
        return joined(self, other) if isinstance(other, TokenIds) else NotImplemented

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
        ids = np.frombuffer(bytearray().join(self._buffers), np.uint32)
        return ids if dtype is None else ids.astype(dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenIds, (self.tolist(),)

    def __repr__(self) -> str:
        if self._length <= 16:
            return f"TokenIds({self.tolist()})"
        return f"TokenIds([{', '.join(map(str, self[:8]))}, ...], {self._length} ids)"

    def tolist(self) -> list[int]:
        """The ids as a new list, for JSON and for code that changes them."""
        return memoryview(to_bytes(self)).cast("I").tolist()


def from_buffers(buffers: Sequence[bytes], length: int | None = None) -> TokenIds:
    """Wrap chunks without copying them. The caller must never change the sequence afterwards."""
    ids = TokenIds.__new__(TokenIds)
    ids._buffers, ids._starts = buffers, None
    ids._length = sum(map(len, buffers)) // ID_BYTES if length is None else length
    return ids


def to_bytes(ids: TokenIds) -> bytes:
    return b"".join(ids._buffers)


def joined(left: TokenIds, right: TokenIds) -> TokenIds:
    return from_buffers([*left._buffers, *right._buffers], len(left) + len(right))


# What the engine gives where the caller often wants only a length or a list. An array is how a
# short text's ids are cached, and making a `TokenIds` of it would cost as much as the lookup.
Ids: TypeAlias = "TokenIds | array[int]"


def as_token_ids(ids: Ids) -> TokenIds:
    if not isinstance(ids, array):
        return ids
    wrapped = TokenIds.__new__(TokenIds)
    wrapped._buffers, wrapped._length, wrapped._starts = (ids.tobytes(),), len(ids), None
    return wrapped
