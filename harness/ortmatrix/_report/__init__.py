"""Views of results. They read results and nothing else."""
