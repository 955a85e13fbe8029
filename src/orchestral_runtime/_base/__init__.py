"""The parts of the runtime that hold no job state: configuration, requests, keys, budgets, routing and redaction."""
