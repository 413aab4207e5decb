"""From what a user asks for, by flags, configuration or the API, to a request for the engine."""
