"""The optional HTTP service. Its interface is `tokseam serve` and its routes."""

__all__: list[str] = []
