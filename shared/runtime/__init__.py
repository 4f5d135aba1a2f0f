"""Where work runs: the device, its memory, and the other processes."""
