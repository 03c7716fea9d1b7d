"""Formats that hold one record after another: cutting bytes into records, and records into columns."""
