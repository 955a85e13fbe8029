"""Models, the context that their adapters are given, and the contract of a router."""
