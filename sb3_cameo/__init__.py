"""CAMEO for Stable-Baselines3."""
