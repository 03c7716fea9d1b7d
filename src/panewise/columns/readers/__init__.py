"""Giving columns their types, one piece of input after another."""
