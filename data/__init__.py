"""Caption files and images into records."""
