"""Declared tables, and their connectors as sources and sinks."""
