"""Inputs for a model that has no test data: read from the user's files, or generated to suit the graph."""
