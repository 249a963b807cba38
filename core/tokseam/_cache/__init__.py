"""Everything that is cached, under one limit in bytes."""
