"""Code shared by the built-in adapters, for reading the atomic patterns' inputs and building their outputs."""
