"""Holds a whole parallel build to one budget, and profiles it."""
