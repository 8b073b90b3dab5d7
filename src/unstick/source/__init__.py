"""Syntax trees, edits and patches."""
