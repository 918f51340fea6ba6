"""Which of the solvers on the learned model are worth real tests."""

from collections.abc import Sequence

import numpy as np

from sb3_cameo.archive.standings import MIN_EPISODES, Standings
from sb3_cameo.rehearsal.prospects import Prospect, Simulator, farthest, positions_of, squared_gaps

# Imagined episodes that a solver gets before it is listed. They cost a fraction of one real test.
LAST_LOOK = 32
# A list whose last solver is this far from the archive shows that there is plenty to test.
PLENTY_GAP = 0.17
# Squared distance is divided by this power of the length of the test, or by the second while the set is empty.
COST_POWER, FIRST_COST_POWER = 0.3, 3


class Shortlist:
    """The next solvers to nominate, the most different first."""

    def __init__(self, simulator: Simulator):
        self.simulator = simulator
        #: Each with its squared distance from the archive.
        self.waiting: list[tuple[Prospect, float]] = []
        self.plenty = False

    def draw_up(self, solvers: Sequence[Prospect], sent: np.ndarray, now: Standings, n: int) -> bool:
        """
        Make a new list of up to ``n``, and return whether trying again could give more.

        :param sent: The imagined behaviours of those in the archive. Their real ones, of a few episodes, are noisier.
        """
        known, version = sent / now.scale, self.simulator.model.version
        power = COST_POWER if len(now.members) else FIRST_COST_POWER

        def choose(prospects: Sequence[Prospect], n: int) -> list[Prospect]:
            prospects = [each for each in prospects if not each.tried and each.worth >= now.level]
            appeal = np.array([episodes_to_pass(each, now.level) for each in prospects], float) ** -power
            return [
                prospects[row] for row in farthest(positions_of(prospects, now.scale), known, n, now.radius, appeal)
            ]

        def vetted(prospect: Prospect) -> bool:
            return (prospect.n_episodes, prospect.version) == (LAST_LOOK, version)

        if doubtful := [each for each in choose(solvers, 2 * n) if not vetted(each)]:
            weights, usual = np.array([each.weights for each in doubtful]), np.full(len(doubtful), now.level)
            for old, new in zip(doubtful, self.simulator.appraise(weights, usual, LAST_LOOK), strict=True):
                vars(old).update(vars(new))
        chosen = choose(list(filter(vetted, solvers)), n)
        self.waiting = list(zip(chosen, squared_gaps(positions_of(chosen, now.scale), known).tolist(), strict=True))
        self.plenty = len(chosen) == n and self.waiting[-1][1] > PLENTY_GAP**2
        return bool(doubtful or chosen)


def episodes_to_pass(prospect: Prospect, level: float) -> float:
    """About how long its real test will be, if the model is right."""
    return max(MIN_EPISODES, (3 * prospect.spread / max(prospect.mean - level, 1e-6 * prospect.spread, 1e-30)) ** 2)
