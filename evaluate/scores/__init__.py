"""The toolkit's metrics, their intervals, and attention against boxes."""
