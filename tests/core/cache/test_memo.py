"""A memo stays within its cache's limit, and keeps what is asked for."""

import tracemalloc

import pytest

from tokseam._cache.budget import Cache
from tokseam._cache.memo import _PER_ITEM, Memo
from tokseam._cache.tiered import bytes_in


def memo_in(cache, *limit):
    return Memo(cache, bytes_in, object(), *limit)


@pytest.mark.parametrize("size", [1, 300, 40_000])
def test_what_memos_really_hold_is_within_what_they_say_and_that_within_the_limit(size):
    cache = Cache(1_000_000)
    memos = [memo_in(cache) for _ in range(5)]
    tracemalloc.start()
    for number in range(3_000_000 // (size + 150)):
        memos[number % 5].put(str(number), bytes(size) + b"%d" % number)
    traced = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert traced <= cache.held <= 1_000_000
    # Most of the limit is put to use, at what each item is charged.
    items = sum(len(memo.young) + len(memo._old) for memo in memos)
    assert traced + items * _PER_ITEM * 3 // 4 > 400_000


def test_an_item_in_use_outlasts_any_number_of_others():
    memo = memo_in(Cache(100_000))
    memo.put("hot", b"1"), memo.put("cold", b"2")
    for number in range(5000):
        memo.put(number, b"")
        assert memo.get("hot") == b"1"
    assert memo.get("cold") is None


def test_a_memos_own_limit_holds_in_a_larger_cache():
    cache = Cache(10**9)
    memo = memo_in(cache, 100_000)
    for number in range(1000):
        memo.put(number, bytes(1000))
    assert 50_000 < cache.held < 101_000 and memo.get(999)


def test_with_no_room_only_pins_are_kept():
    memo = memo_in(Cache(0))
    memo.put("a", b"1"), memo.pin("b", b"2")
    assert (memo.get("a"), memo.get("b")) == (None, b"2")
