"""The SQL front end: Flink SQL in, a plan out."""
