"""The core's uses of other libraries' private names, but for diskcache's in `_stores/table.py`.

Each is checked before it is relied on. docs/private-hooks.md lists them all.
"""
