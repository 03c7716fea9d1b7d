"""Arrow columns: finding them, viewing them as arrays, and reading text as numbers or times."""
