"""What holds no job's state: configuration, requests, outputs, keys, budgets, routing and redaction."""
