"""Caption files and photos into records."""
