"""Fixes for a failing cell, each proved by running it."""
