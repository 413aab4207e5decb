"""The catalogue of causes, and matching what was seen against it."""
