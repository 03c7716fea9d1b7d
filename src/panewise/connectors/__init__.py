"""Sources and sinks, one to a file."""
