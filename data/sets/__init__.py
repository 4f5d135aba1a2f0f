"""The built-in data sets: finding and downloading their files, and reading bounding boxes."""
