"""Pure functions that decide whether outputs are right."""
