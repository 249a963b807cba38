"""Each module measures one part beside its peers: python -m benchmarks.NAME."""
