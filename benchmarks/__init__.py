"""Benchmarks of CAMEO and its peers. Run one with ``python -m benchmarks.NAME``."""
