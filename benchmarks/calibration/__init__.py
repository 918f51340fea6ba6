"""How often verified policies are false, and records wrong, where the truth is known."""
