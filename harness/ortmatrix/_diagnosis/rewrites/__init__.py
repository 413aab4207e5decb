"""Edits that make a model run where it did not. They load weights, so they run as chores."""
