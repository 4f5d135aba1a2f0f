"""Images into a feature cache."""
