"""HTTP: FastAPI for most routes, and two faster ways in for those that applications call."""
