"""Models, the context that is passed to their adapters, and the router protocol."""
