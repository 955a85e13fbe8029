"""Owning a root job: its lease, its writes, and stopping."""
