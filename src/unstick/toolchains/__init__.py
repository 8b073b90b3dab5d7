"""One module per compiler: find it, plan its stages, read its output."""
