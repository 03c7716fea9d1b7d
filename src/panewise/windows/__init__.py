"""The window model: kinds, triggers, evictors and aggregates. Nothing here holds a job's state."""
