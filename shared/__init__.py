"""Code that several commands share: settings, errors, file formats, text and the model."""
