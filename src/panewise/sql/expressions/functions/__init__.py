"""Flink's scalar functions and operators, each translated to DuckDB. One that is not here is refused."""
