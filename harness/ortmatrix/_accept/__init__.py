"""Bringing an expectations file into line with a run."""
