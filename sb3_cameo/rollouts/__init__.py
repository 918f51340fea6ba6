"""From weights to episodes."""

from sb3_cameo.rollouts.episodes import Ending, Episode, Job, Transitions

__all__ = ["Ending", "Episode", "Job", "Transitions"]
