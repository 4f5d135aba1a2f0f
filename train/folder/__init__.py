"""The run folder: starting it, continuing it, and saving into it."""
