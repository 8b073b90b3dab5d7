"""Holds one compile to its limits, and says where it was stuck."""
