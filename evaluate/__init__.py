"""A trained decoder into captions, scores and pictures."""
