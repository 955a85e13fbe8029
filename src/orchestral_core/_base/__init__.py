"""What every other part of core uses: errors, JSON, schemas, callbacks and logging."""
