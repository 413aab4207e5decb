"""Why a cell fails, at which node, and what fixes it. A client of the engine."""
