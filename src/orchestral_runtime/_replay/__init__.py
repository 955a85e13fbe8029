"""Serving a meta: `compose`, played against its record."""
