"""The weight table, the update rules, metrics, and the files that a model is saved as."""
