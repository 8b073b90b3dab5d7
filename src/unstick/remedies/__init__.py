"""Finds a change that makes a compile fast and keeps the kernel's speed."""
