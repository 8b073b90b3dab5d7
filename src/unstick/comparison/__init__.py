"""The same code built in several ways: what changed, who changed it, and how to get the registers back."""
