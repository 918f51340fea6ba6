"""The set of policies: verification, behaviour distance and selection."""
