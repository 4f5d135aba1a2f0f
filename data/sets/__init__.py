"""The known data sets: their layouts, their download and their boxes."""
