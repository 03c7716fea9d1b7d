"""Terms as DuckDB's SQL, with the types and meanings that Flink gives them."""
