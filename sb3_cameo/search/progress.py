"""Whether the search is still getting anywhere."""

from dataclasses import dataclass

import numpy as np

from sb3_cameo.archive.verdicts import Verdicts

# An open-ended `learn()` takes at most this many env steps.
MAX_STEPS = 10_000_000
# With its `n_policies`, it goes on until it has this many, while a further one costs no more steps than this.
GOOD_SET, CHEAP = 400, 5000
# It gives up after this many steps without progress, or the larger number if the task looks unsolved.
PATIENCE, PATIENCE_IF_UNSOLVED = 150_000, 2_000_000
# The best return counts as settled once it has stood for this many steps, and for this share of the run.
SETTLED_STEPS, SETTLED_SHARE = 2000, 0.25
# Without a target, this last share of a budget goes to the set.
CLOSING_SHARE = 0.3


@dataclass
class Progress:
    """
    Follows the best return and the size of the set. Steps count over the model's whole life.

    :param size: The largest set since the best return last rose
    :param grew_at: When the set, or the evidence for it, last grew
    :param evidence: The most that distinct nominees have had between them, in whole units
    :param surplus: How much less than ``CHEAP`` steps the latest members have cost
    :param closing_at: When the end of the budget is near
    """

    steps: int = 0
    best: float = -np.inf
    improved_at: int = 0
    size: int = 0
    grew_at: int = 0
    evidence: int = 0
    surplus: float = 0.0
    closing_at: float = np.inf

    def advance(self, n_steps: int) -> None:
        """Count env steps."""
        self.steps, self.surplus = self.steps + n_steps, max(self.surplus - n_steps, 0)

    def update(self, now: Verdicts, step: float) -> None:
        """Note any progress. ``step`` is the least rise in the best return that counts."""
        if (best := now.estimates.best_mean) > self.best + step:
            self.best, self.improved_at, self.size, self.evidence = best, self.steps, len(now.members), 0
        evidence = int(now.evidence[now.distinct & ~now.member].sum())
        if (n_new := len(now.members) - self.size) > 0:
            self.size, self.surplus, self.evidence = len(now.members), min(self.surplus + n_new * CHEAP, PATIENCE), 0
        if n_new > 0 or evidence > self.evidence:
            self.grew_at, self.evidence = self.steps, evidence

    def expect(self, budget: float) -> None:
        """Note the steps that are left. The last of them count as settled, or a rising return would leave no set."""
        self.closing_at = self.steps + (1 - CLOSING_SHARE) * budget

    def settled(self) -> bool:
        """Whether the best return has stopped rising, or there is no more time to wait for that."""
        stood = self.steps - self.improved_at >= max(SETTLED_STEPS, SETTLED_SHARE * self.steps)
        return stood or self.steps >= self.closing_at

    def reason_to_stop(self, since: int, solved: bool, n_members: int, n_wanted: int) -> str | None:
        """
        Why an open-ended ``learn()`` should end now, or None.

        :param since: The value of ``steps`` when it began
        :param solved: Whether the task looks solved
        """
        if solved and self.settled() and n_members >= n_wanted and (n_members >= GOOD_SET or not self.surplus):
            return "it has a good set"
        quiet = self.steps - max(self.improved_at, since, self.grew_at)
        if quiet >= max(PATIENCE if solved else PATIENCE_IF_UNSOLVED, (self.steps - since) / 4):
            return "it stopped improving"
        return None
