"""Operators: batches in, batches out, and state that can be saved by key group."""
