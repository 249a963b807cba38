"""Placeholders, against a naive scan and a real processor."""

import inspect
import runpy
import sys
from array import array
from random import Random
from types import ModuleType

import numpy as np
import pytest

from tests.support.cache import ROOT
from tokseam import InvalidInput, TokenIds, placeholders
from tokseam.placeholders import Placeholder, expand, find_matches, locate

# Zero, surrogates, ids whose bytes look alike when shifted, and ids that are no code points.
ALPHABETS = [(0, 1), (1, 256, 65536), (0xD7FF, 0xDBFF, 7), (0x10FFFE, 0x10FFFF, 2**32 - 1, 0)]


def naive_matches(ids, target, start):
    while target and start < len(ids):
        if ids[start : start + len(target)] == target:
            yield range(start, start + len(target))
            start += len(target)
        else:
            start += 1


def naive_expand(ids, modalities):
    """None if placeholders and items differ in number."""
    left = {name: list(p.items) for name, p in modalities.items()}
    new, ranges, at = [], {name: [] for name in modalities}, 0
    while at < len(ids):
        here = [p.target for p in modalities.values() if ids[at : at + len(p.target)] == p.target]
        if not here:
            new.append(ids[at])
            at += 1
            continue
        target = max(here, key=len)
        name = next((n for n, p in modalities.items() if p.target == target and left[n]), None)
        if name is None:
            return None
        new += target if modalities[name].insert else []
        content = left[name].pop(0)
        ranges[name].append(range(len(new), len(new) + len(content)))
        new += content
        at += len(target)
    return None if any(left.values()) else (new, ranges)


def check_matches(module):
    random = Random(1)
    for _ in range(1500):
        alphabet = random.choice(ALPHABETS)
        ids = random.choices(alphabet[: random.randint(1, 4)], k=random.randrange(30))
        target, start = random.choices(alphabet, k=random.randrange(4)), random.randrange(8)
        given = random.choice([list, tuple, TokenIds, np.array, lambda i: array("I", i)])(ids)
        found = list(module.find_matches(given, target, start))
        assert found == list(naive_matches(ids, target, start))


def check_expansions(module):
    random, located = Random(2), 0
    for _ in range(2000):
        ids = random.choices([1, 2, 3], k=random.randrange(8))
        modalities = {}
        for number, name in enumerate("abc"[: random.randint(1, 3)]):
            target = random.choices([1, 2], k=random.randint(1, 2))
            items = [[10 + number] * random.randint(1, 3) for _ in range(random.randrange(3))]
            modalities[name] = module.Placeholder(target, items, insert=random.random() < 0.5)
        try:
            result = tuple(module.expand(ids, modalities))
        except InvalidInput:
            result = None
        assert result == naive_expand(ids, modalities)
        if result:
            assert module.locate(result[0], modalities) == result[1]
            located += any(result[1].values())
    assert located > 100


@pytest.mark.parametrize("check", [check_matches, check_expansions])
def test_agrees_with_a_naive_scan(check):
    check(placeholders)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("text.find(needle, end)", "text.find(needle, position + 1)"),
        ("operator.index(start))", "0)"),
        ("points += 1", "points += 0"),
        ('mode="clip") != ids).any()', 'mode="clip") != ids).all()'),
        ("-len(needles[target])", "len(needles[target])"),
        ("text.find(needles[target], end)", "text.find(needles[target], end + 1)"),
        ("match.stop if placeholders[name].insert else match.start", "match.start"),
        ("count != len(queue)", "count > len(queue)"),
        ("name, item = queues[target].popleft()", "name, item = queues[target].pop()"),
        ("range(match.stop - content_lengths[target], match.stop)", "match"),
    ],
)  # fmt: skip
def test_the_comparison_catches_a_planted_fault(right, wrong, monkeypatch):
    source = inspect.getsource(placeholders)
    assert source.count(right) == 1
    faulty = ModuleType("faulty")
    monkeypatch.setitem(sys.modules, "faulty", faulty)
    exec(source.replace(right, wrong), vars(faulty))
    with pytest.raises((AssertionError, IndexError)):
        check_matches(faulty)
        check_expansions(faulty)


def test_an_example_worked_by_hand():
    modalities = {
        "image": Placeholder([7], [2, 3], content=lambda size: [7] * size),
        "audio": Placeholder([8, 9], [[5, 5]], insert=True),
    }
    ids, ranges = expand([1, 7, 7, 8, 9, 2], modalities)
    assert ids == [1, 7, 7, 7, 7, 7, 8, 9, 5, 5, 2]
    assert ranges == {"image": [range(1, 3), range(3, 6)], "audio": [range(8, 10)]}
    assert locate(ids, modalities) == ranges


def test_a_negative_number_can_be_a_placeholder_but_not_a_result():
    assert expand([1, -200, 2], {"image": Placeholder([-200], [[5, 6]])}).ids == [1, 5, 6, 2]
    with pytest.raises(InvalidInput, match="-200"):
        expand([1, -200], {})


def test_content_is_resolved_in_the_prompts_order_and_not_at_all_for_a_bad_count():
    seen = []

    def content(item):
        seen.append(item)
        return [9]

    modalities = {
        "image": Placeholder([1], ["i1", "i2"], content=content),
        "audio": Placeholder([2], ["a1"], content=content),
    }
    with pytest.raises(InvalidInput, match="3 placeholders for 'image', and 2 items"):
        expand([1, 2, 1, 1], modalities)
    assert seen == []
    expand([1, 2, 1], modalities)
    assert seen == ["i1", "a1", "i2"]


def test_locate_refuses_missing_items_and_left_over_placeholders():
    modalities = {"image": Placeholder([7], [[7, 7], [7, 7]])}
    with pytest.raises(InvalidInput, match="1 expanded items for 'image', and 2 items"):
        locate([7, 7, 1, 7], modalities)
    with pytest.raises(InvalidInput, match="1 placeholders for 'image' beside the 2 items"):
        locate([7, 7, 1, 7, 7, 7], modalities)


def test_a_negative_start_is_refused_before_any_iteration():
    with pytest.raises(ValueError, match="negative"):
        find_matches([1], [1], start=-1)


@pytest.mark.parametrize("ids", ["12", b"12", None, [1.5], [[1]], np.ones((1, 2), int), [2**70]])
def test_what_is_not_a_row_of_ids_is_refused(ids):
    with pytest.raises(InvalidInput, match="ids must"):
        find_matches(ids, [1])


def test_hostile_shapes_that_a_quadratic_scan_would_not_finish():
    ids = np.ones(2_000_000, np.uint32)
    target = [1] * 500_000 + [2] + [1] * 1000
    assert list(find_matches(ids, target)) == []
    ids[-1001] = 2
    assert list(find_matches(ids, target)) == [range(len(ids) - len(target), len(ids))]
    modalities = {"image": Placeholder([1, 2], [[3] * 50] * 1000), "audio": Placeholder([1, 4], [])}
    expanded, ranges = expand(([1] * 999 + [2]) * 1000, modalities)
    assert ranges["image"] == [range(at - 50, at) for at in range(1048, 1_048_001, 1048)]
    assert locate(expanded, modalities) == ranges


@pytest.mark.full_run
def test_the_example_gives_the_ids_of_a_real_processor():
    from PIL import Image
    from transformers import LlavaImageProcessorPil, LlavaProcessor

    example = runpy.run_path(str(ROOT / "examples/image_placeholders.py"))
    side = {"height": 336, "width": 336}
    processor = LlavaProcessor(
        LlavaImageProcessorPil(size={"shortest_edge": 336}, crop_size=side, do_center_crop=False),
        example["reference"],
        patch_size=14,
        vision_feature_select_strategy="full",
    )
    text = example["reference"].apply_chat_template(
        example["messages"], tokenize=False, add_generation_prompt=True
    )
    images = [Image.new("RGB", size) for size in example["sizes"]]
    theirs = processor(text=text, images=images)["input_ids"][0]
    assert example["ids"] == list(theirs)
    assert locate(theirs, example["modalities"]) == example["ranges"]
    assert [len(span) for span in example["ranges"]["image"]] == [768, 576]
