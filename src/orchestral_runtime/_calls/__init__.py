"""Serving an atomic pattern: the model walk, and each paid call."""
