"""The built-in suites, each built into the cache as ordinary case folders."""
