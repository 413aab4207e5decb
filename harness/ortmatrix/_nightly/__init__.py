"""A night: its plan, the merging of its shards, its history and its site."""
