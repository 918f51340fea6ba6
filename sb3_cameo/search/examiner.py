"""How many env steps go to verification."""

from dataclasses import dataclass

import numpy as np

from sb3_cameo.archive.archive import Archive
from sb3_cameo.archive.standings import MIN_EPISODES, Entry
from sb3_cameo.search.trials import Purpose, Trial

# Steps of testing allowed for each step of search: while climbing, and while spreading.
TEST_RATIO, TEST_RATIO_SPREADING = 0.3, 6.0
# Steps spent on testing members further, and on trying the generator, for each other step.
AUDIT_RATIO, PROBE_RATIO = 0.06, 0.02
MAX_CREDIT = 20_000


@dataclass
class Examiner:
    """Turns steps of search into credit for tests, and spends it. Credits are in env steps."""

    test_credit: float = 3000.0
    audit_credit: float = 0.0
    probe_credit: float = 0.0

    def earn(self, search_steps: int, all_steps: int, spreading: bool, batch_steps: float) -> None:
        """Add credit for steps taken. Unused credit does not pile up beyond a few batches."""
        ratio = TEST_RATIO_SPREADING if spreading else TEST_RATIO
        self.test_credit = min(self.test_credit + ratio * search_steps, max(MAX_CREDIT, 16 * batch_steps))
        self.audit_credit = min(self.audit_credit + AUDIT_RATIO * all_steps, 4 * batch_steps)
        self.probe_credit = min(self.probe_credit + PROBE_RATIO * all_steps, batch_steps)

    def tests(self, archive: Archive, under_way: set[int], size: int, mean_length: float, width: int) -> list[Trial]:
        """
        The tests to start now.

        :param under_way: Tickets that are being tested already
        :param size: The number of episodes in a batch
        :param width: The number of envs. Many leave time for few looks, one after the other, so each is larger.
        """
        trials: dict[int, Trial] = {}

        def start(entry: Entry, n_episodes: int) -> float:
            ticket = entry.evidence.ticket
            if ticket in under_way or ticket in trials:
                return 0
            trials[ticket] = Trial(Purpose.TEST, ticket, entry.evidence.weights, n_episodes)
            return n_episodes * (entry.length or mean_length)

        n_jobs = 0
        for entry, n_episodes in archive.tests_due(int(np.clip(width // 8, 2, MIN_EPISODES))):
            # Checking the set on a new env cannot wait for credit, nor can finishing the tests of the first members.
            free = entry.inherited or archive.is_pioneer(entry)
            if n_jobs >= 2 * size:
                break
            if (free or self.test_credit > 0) and (cost := start(entry, n_episodes)):
                self.test_credit -= 0 if free else cost
                n_jobs += n_episodes
        for _ in range(1 + size // 8):
            if self.audit_credit > 0 and (audit := archive.next_audit()) is not None:
                self.audit_credit -= start(*audit)
        return list(trials.values())
