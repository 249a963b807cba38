"""Every use of another library's private names, in a module for each library.

Each is checked before it is relied on. docs/private-hooks.md lists them all.
"""
