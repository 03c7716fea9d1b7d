"""Where results go, one kind to a file."""
