"""Runs a meta by replaying its `compose` against its record."""
