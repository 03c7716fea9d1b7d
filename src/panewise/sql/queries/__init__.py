"""The clauses of a query, as steps of a plan."""
