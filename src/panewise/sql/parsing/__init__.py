"""From the text of a script to its statements and terms. Only this knows sqlglot."""
