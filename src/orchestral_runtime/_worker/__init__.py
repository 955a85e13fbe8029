"""Owning jobs: starting, claiming, executing and releasing them."""
