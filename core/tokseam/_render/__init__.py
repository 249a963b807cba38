"""Renders chat templates so that a turn costs what is new. `docs/exactness.md` has the argument.

`renderer` stands between a caller and transformers, and `conversations` finds what is known of the
messages. `program` compiles a template twice: with `exits`, and also with the hooks of `rewriting`.
Those call a `run`, whose `loops` start at the first iteration with one of its `needs` unmet.
"""

from tokseam._render.renderer import Renderer

__all__ = ["Renderer"]
