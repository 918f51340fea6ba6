"""How policies differ, in groups and in words."""
