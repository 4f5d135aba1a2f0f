"""What two or more stages need: settings, errors, the stored formats, text and the model."""
