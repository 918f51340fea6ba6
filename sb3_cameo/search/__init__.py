"""The search: chains over policies, and how env steps are shared between them and verification."""
