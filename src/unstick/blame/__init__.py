"""Finds the stage, kernel, function and line that make a compile slow."""
