"""Whether the search is still getting anywhere."""

from dataclasses import dataclass

import numpy as np

from sb3_cameo.archive.standings import Standings

# An open-ended `learn()` takes at most this many env steps.
MAX_STEPS = 3_000_000
# It is content with this many policies at first, and with fewer and fewer until, after this many steps, with any.
GOOD_SET, CONTENT_AFTER = 400, 1_400_000
# It gives up after this many steps without progress, or the larger number if the task looks unsolved.
PATIENCE, PATIENCE_IF_UNSOLVED = 150_000, 2_000_000
# The best return counts as settled once it has stood for this many steps, and for this share of the run.
SETTLED_STEPS, SETTLED_SHARE = 10_000, 0.25


@dataclass
class Progress:
    """Follows the best return and the size of the set. Steps count over the model's whole life."""

    steps: int = 0
    best: float = -np.inf
    improved_at: int = 0
    size: int = 0
    grew_at: int = 0
    newest: int = 0

    def update(self, now: Standings) -> None:
        """Note any progress."""
        if now.best_mean > self.best + max(now.slack / 2, now.rounding):
            self.best, self.improved_at, self.size = now.best_mean, self.steps, 0
        # A new member is progress even while further tests are removing others.
        if (newest := max(now.admitted, default=0)) > self.newest or len(now.members) > self.size:
            self.grew_at = self.steps
        self.size, self.newest = max(self.size, len(now.members)), max(self.newest, newest)

    def price(self) -> float:
        """The env steps that a member has cost since the best return last rose."""
        return max(self.steps - self.improved_at, SETTLED_STEPS) / (1 + self.size)

    def settled(self) -> bool:
        """Whether the best return has stopped rising."""
        return self.steps - self.improved_at >= max(SETTLED_STEPS, SETTLED_SHARE * self.steps)

    def reason_to_stop(self, since: int, solved: bool, n_members: int) -> str | None:
        """
        Why an open-ended ``learn()`` should end now, or None.

        :param since: The value of ``steps`` when it began
        :param solved: Whether the task looks solved
        """
        if solved and self.settled() and n_members >= GOOD_SET * (1 - (self.steps - since) / CONTENT_AFTER):
            return "it has a good set"
        quiet = self.steps - max(self.improved_at, since, self.grew_at if solved else 0)
        if quiet >= (max(PATIENCE, (self.steps - since) / 4) if solved else PATIENCE_IF_UNSOLVED):
            return "it stopped improving"
        return None
