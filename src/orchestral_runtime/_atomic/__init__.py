"""Runs an atomic pattern: the decision to pay, retries and fallbacks, and each model call."""
