"""The service's state, as the fold of one ordered log, and the threads that keep it."""
