"""Text: its words, their ids, and the n-grams that scores count."""
