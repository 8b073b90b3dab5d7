"""Shows reports. Nothing here measures."""
