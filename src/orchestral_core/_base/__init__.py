"""The foundations of core: errors, JSON, schemas, callbacks and logging."""
