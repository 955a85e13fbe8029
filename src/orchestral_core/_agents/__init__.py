"""Agents: their definition, their tools and their messages."""
