"""A learned model of the env, and a search on it. What it finds is only a suggestion: real episodes decide."""
