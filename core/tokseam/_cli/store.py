"""`tokseam stats` says what a store holds, and `tokseam cache clear` empties its cache."""

from contextlib import closing
from dataclasses import asdict

from tokseam._cli.terminal import AsJson, StoreOption, print_fields, shown
from tokseam._stores import open_store
from tokseam._stores.contract import Store


def opened(location: str, *, create: bool = False) -> closing[Store]:
    """Opens a store. Without `create`, a mistyped path is an error and makes no empty store."""
    return closing(open_store(location, create=create))


def stats(location: StoreOption, as_json: AsJson = False) -> None:
    """Say how many sessions and segments a store holds, and the space that they take."""
    with opened(location) as store:
        print_fields({"store": store.location, **asdict(store.usage())}, as_json=as_json)


def clear(location: StoreOption) -> None:
    """Empty the segment cache. Sessions stay."""
    with opened(location) as store:
        store.segments.clear()
        print(f"Cleared the segment cache in {shown(store.location)}.")
