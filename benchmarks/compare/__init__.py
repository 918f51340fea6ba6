"""CAMEO against its peers. The command is ``python -m benchmarks.compare``."""
