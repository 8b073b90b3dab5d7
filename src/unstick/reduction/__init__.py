"""`reduce`: from a slow or crashing compile to a small file that gives nothing away."""
