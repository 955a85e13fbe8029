"""Starts, claims, executes and releases jobs."""
