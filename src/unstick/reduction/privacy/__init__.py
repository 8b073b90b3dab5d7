"""Finds what is left of the original in a file, and replaces it."""
