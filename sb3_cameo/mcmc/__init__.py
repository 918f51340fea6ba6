"""Metropolis sampling on arrays. Nothing here knows about policies or envs."""
