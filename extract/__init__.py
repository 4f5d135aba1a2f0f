"""Photos into a feature cache."""
