"""Text processing: splitting captions into words, mapping words to ids, and scoring captions."""
