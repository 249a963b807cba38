"""Models that take token ids, behind a server or in this process, and the reading of replies."""
