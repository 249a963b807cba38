"""The placeholder scan beside a naive one: python -m benchmarks.placeholders"""

from random import Random

import numpy as np

from benchmarks.harness import median_ms, table, timed
from tokseam import TokenIds
from tokseam.placeholders import Placeholder, expand, find_matches

IDS, ROUNDS = 100_000, 9
START, IMAGE, END = 151652, 151655, 151653


def naive_matches(ids, target):
    found, at, size = [], 0, len(target)
    last = len(ids) - size
    while at <= last:
        if ids[at : at + size] == target:
            found.append(range(at, at + size))
            at += size
        else:
            at += 1
    return found


def naive_expand(ids, target, items):
    new, copied = [], 0
    for match, item in zip(naive_matches(ids, target), items, strict=True):
        new += ids[copied : match.start] + item
        copied = match.stop
    return new + ids[copied:]


def prompt(seed, size, target, count, filler=None):
    """`count` targets spread through random ids, or through one id over and over."""
    ids = [filler] * size if filler else Random(seed).choices(range(150_000), k=size)
    for number in range(1, count + 1):
        end = number * size // count
        ids[end - len(target) : end] = target
    return ids


SHAPES = {
    "10 images": ([START, IMAGE, END], 10, None),
    "1,000 images": ([START, IMAGE, END], 1000, None),
    "first id everywhere": ([START, IMAGE, END], 10, START),
    "false prefix of 200": ([START] * 200 + [END], 10, START),
}


def ours(ids, target):
    return list(find_matches(ids, target))


def scan_row(name, target, count, filler):
    seconds = {"naive": [], list: [], np.array: [], TokenIds: []}
    for seed in range(ROUNDS):
        ids = prompt(seed, IDS, target, count, filler)
        took, expected = timed(naive_matches, ids, target)
        seconds["naive"].append(took)
        for form in list, np.array, TokenIds:
            took, found = timed(ours, form(ids), target)
            assert found == expected and len(found) == count
            seconds[form].append(took)
    naive, *others = map(median_ms, seconds.values())
    large = TokenIds(prompt(0, IDS * 10, target, count * 10, filler))
    tenfold = median_ms(timed(ours, large, target)[0] for _ in range(3))
    return [name, naive, *(f"{ms:.2f} ({naive / ms:.0f}x)" for ms in others), tenfold]


def expand_row(count):
    naive, new, target, items = [], [], [IMAGE], [[IMAGE] * 576] * count
    for seed in range(ROUNDS):
        ids = prompt(seed, IDS, target, count)
        took, expected = timed(naive_expand, ids, target, items)
        naive.append(took)
        took, result = timed(expand, TokenIds(ids), {"image": Placeholder(target, items)})
        new.append(took)
        assert result.ids == expected
    return [count, median_ms(naive), median_ms(new), median_ms(naive) / median_ms(new)]


def main():
    table(
        f"find_matches in {IDS:,} ids, median ms",
        ["shape", "naive", "list", "array", "TokenIds", "TokenIds, 10 times the ids"],
        [scan_row(name, *shape) for name, shape in SHAPES.items()],
    )
    table(
        f"expand in {IDS:,} ids, 576 ids an image, median ms",
        ["images", "naive", "tokseam", "ratio"],
        map(expand_row, (10, 1000)),
    )


if __name__ == "__main__":
    main()
