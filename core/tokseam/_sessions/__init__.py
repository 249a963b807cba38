"""Sessions: named texts that are edited in place, and the log that a store keeps of each."""
