"""The decoder, its attention, and search."""
