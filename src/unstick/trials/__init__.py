"""Freezes a compile and runs variations of it."""
