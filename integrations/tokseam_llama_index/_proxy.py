"""Lets a stock method of a memory run with some of that memory's attributes replaced."""


class MemoryProxy:
    """Stands in for a memory, with the given attributes and all else the same.

    The stock method runs on this, so LlamaIndex's own code still decides what is counted and kept.
    """

    def __init__(self, memory: object, **replaced: object) -> None:
        vars(self).update(replaced)
        self._memory = memory

    def __getattr__(self, name: str) -> object:
        return getattr(self._memory, name)
