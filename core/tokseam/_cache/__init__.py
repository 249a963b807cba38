"""Holds everything that tokseam caches in memory, under one limit in bytes.

Each module builds on the one before it.

| Module | Job |
|---|---|
| `budget` | `Cache` holds entries of a stated size, and evicts the least recently used. |
| `memo` | `Memo` holds many small values, such as the ids of words, as two entries of a `Cache`. |
| `tiered` | `TieredCache` looks in a `Memo` first, and then in a store's segment cache. |
"""
