"""A feature cache into a trained decoder."""
