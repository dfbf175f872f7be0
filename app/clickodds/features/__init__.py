"""From the names and values that a reader found to the keys that a model weighs."""
