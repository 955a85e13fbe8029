"""Patterns: their kinds, what a meta is given, and the registry."""
