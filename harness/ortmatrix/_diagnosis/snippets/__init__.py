"""Code for people to run without ortmatrix: the lines for a remedy, and a reproducer's script."""
