"""Plans cells, supervises workers, and turns what they saw into results."""
