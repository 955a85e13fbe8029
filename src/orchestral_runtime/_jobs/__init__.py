"""One job: its request is checked and keyed, run by its kind, and ended."""
