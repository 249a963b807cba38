"""Small building blocks that every other layer may use, and that import no third-party library."""
