"""What the shipped adapters share beyond HTTP: reading the atomics' inputs and writing their outputs."""
