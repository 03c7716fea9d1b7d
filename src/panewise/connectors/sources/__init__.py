"""Where rows come from, one kind to a file."""
