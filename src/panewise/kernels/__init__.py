"""Numba loops over arrays. Callers validate and allocate."""
