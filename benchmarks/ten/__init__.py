"""The ten policies that a user would look at, from one run of CAMEO or from as many seeds of PPO."""
