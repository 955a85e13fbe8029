"""The kinds of pattern, the context that a meta receives, and the registry."""
