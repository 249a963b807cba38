"""Keeps in one package what the core uses of other libraries' private names.

A private name can go in any release. So each is checked before it is relied on, and if it is
missing, the work is left to the library. docs/private-hooks.md lists them all, with what happens
then. Only diskcache's are used elsewhere, in `_stores/table.py`.

There is one module for each library, which also holds the Protocols for its objects and what
differs between its versions. None imports its library until that is needed. Start with `stock`,
which the others use to tell whether a method is still the library's own.
"""
