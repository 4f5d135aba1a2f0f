"""Uses trained models: captioning, scoring, comparing, visualizing and exporting."""
