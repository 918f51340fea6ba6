"""Verifying the generator's draws."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from sb3_cameo.archive.archive import MAX_EPISODES, Archive
from sb3_cameo.archive.evidence import outcomes_of
from sb3_cameo.archive.standings import Entry
from sb3_cameo.rollouts import Episode, Job

# Draws allowed for each policy asked for, and the most that are tested at a time.
MAX_DRAWS, BATCH = 5, 64
# A draw is given up once it looks as if it needs this many times the episodes of a typical member.
PATIENCE = 8


def verified_draws(
    archive: Archive, draw: Callable[[int], np.ndarray], run: Callable[[Sequence[Job]], Iterable[Episode]], n: int
) -> list[np.ndarray]:
    """
    Up to ``n`` draws that pass the archive's own test at its present level. The archive does not change.

    :param draw: Gives the weights of so many new policies
    :param run: Gives the episodes of some jobs
    """
    then = archive.standings
    assert then is not None
    members = [then.entries[index] for index in then.members.tolist()]
    standard, template = replace(archive.standard, target=then.level), members[0].evidence.emptied()
    patience = min(PATIENCE * np.median(then.count[then.members]), MAX_EPISODES)
    passed: list[np.ndarray] = []
    waiting: list[Entry] = []
    n_drawn = 0
    while len(passed) < n and (waiting or n_drawn < MAX_DRAWS * n):
        if (n_new := min(min(n - len(passed), BATCH) - len(waiting), MAX_DRAWS * n - n_drawn)) > 0:
            waiting += [Entry(replace(template, ticket=-1, weights=w), archive.utility, 0) for w in draw(n_new)]
            n_drawn += n_new
        # The members take part so that the draws are judged with what they show of the noise.
        now = archive.stand([*waiting, *members], standard)
        prospects = now.needed(now.margin + now.error)
        sizes = now.look_sizes()
        passed += [entry.evidence.weights for entry, member in zip(waiting, now.member, strict=False) if member]
        rows = [
            row
            for row in range(len(waiting))
            if not now.member[row] and (not now.tested[row] or now.count[row] + prospects[row] < patience)
        ]
        outcomes = {row: [waiting[row].evidence.outcomes] for row in rows}
        for episode in run([Job(row, waiting[row].evidence.weights) for row in rows for _ in range(sizes[row])]):
            outcomes[episode.ticket].append(outcomes_of([episode]))
        waiting = [_with_outcomes(waiting[row], np.vstack(outcomes[row])) for row in rows]
    return passed


def _with_outcomes(entry: Entry, outcomes: np.ndarray) -> Entry:
    return replace(entry, evidence=replace(entry.evidence, outcomes=outcomes))
