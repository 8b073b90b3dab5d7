"""The only code that starts, measures or stops a process."""
