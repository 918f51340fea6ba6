"""Two policies, on the same seeds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_cameo.analysis.disagreement import Place, Steps, disagree, worst_place
from sb3_cameo.analysis.profiles import Profiler, first_seed
from sb3_cameo.archive.evidence import outcomes_of
from sb3_cameo.archive.intervals import interval
from sb3_cameo.archive.records import Record, Records, bounded_columns, number, share, span
from sb3_cameo.checks import check_integer
from sb3_cameo.describing.words import Difference, differences
from sb3_cameo.rollouts import Episode
from sb3_cameo.rollouts.envs import AnyEnv

# No further seeds are run once the episodes take this many bytes, as images soon do.
MAX_BYTES = 2**29
N_DIFFERENCES = 4


class Estimate(NamedTuple):
    """A mean over the seeds, and its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> Estimate:
        """The interval allows for nothing beyond the values seen."""
        return cls(float(values.mean()), *interval(values, values.min(), values.max()))


class Parting(NamedTuple):
    """
    The seed on which two policies get furthest apart.

    :param step: The first at which their actions differ, counted from 0
    :param coordinate: That of the flattened observation which differs most
    :param episodes: One of each policy
    """

    seed: int
    step: int
    coordinate: int
    episodes: tuple[Episode, Episode]


@dataclass(frozen=True, repr=False)
class Comparison:
    """
    How a first policy differs from a second. It prints as sentences.

    :param records: Of the two, on these episodes
    :param gaps: The first's ``"return"``, ``"cost"`` and measures, less the second's
    :param same_starts: Whether each seed gave both the same first observation
    :param differences: Those in behaviour that are beyond chance, the largest first
    :param disagreement: The share of an episode's steps at which the other policy would have acted differently
    :param place: Where that share is highest, if anywhere clearly
    :param furthest: None if they never took different actions
    """

    names: tuple[str, str]
    records: Records
    gaps: dict[str, Estimate]
    same_starts: bool
    differences: list[Difference]
    disagreement: Estimate
    place: Place | None
    furthest: Parting | None

    def sentences(self) -> list[str]:
        """One for each finding."""
        (a, b), apart = self.names, self.disagreement
        starts = "from the same starts" if self.same_starts else "whose starts differed, since the env ignores seeds"
        lines = [f"{a} against {b}, on {self.records[0].n_episodes} episodes each, {starts}."]
        lines += [self._gap(name, gap) for name, gap in self.gaps.items()]
        found = "; ".join(map(str, self.differences[:N_DIFFERENCES]))
        lines.append(f"Behaviour of {a}: {found}." if found else "No clear difference in their average behaviour.")
        if not apart.high:
            lines.append("Their actions agreed at every step.")
        else:
            lines.append(
                f"Given the same observations, their actions disagree at {share(apart.mean)} of steps "
                f"(95% interval {share(apart.low)} to {share(apart.high)})."
            )
        if (place := self.place) is not None:
            lines.append(
                f"They disagree more {place.condition}: at {share(place.share)} of steps, against "
                f"{share(place.elsewhere)} elsewhere." + (f" There, {a}: {place.action}." if place.action else "")
            )
        if (parting := self.furthest) is not None:
            first, second = (number(episode.total_reward) for episode in parting.episodes)
            lines.append(
                f"They get furthest apart on seed {parting.seed}, where their actions first differ at step "
                f"{parting.step}. It returns {first} for {a} and {second} for {b}."
            )
        return lines

    def _gap(self, name: str, gap: Estimate) -> str:
        first, second = (number(_means(record)[name]) for record in self.records)
        if gap.low == gap.high == 0:
            return f"Mean {name}: {first} for both, and equal on every seed."
        verdict = "no clear difference"
        if not gap.low <= 0 <= gap.high:
            verdict = f"{'higher' if gap.low > 0 else 'lower'} for {self.names[0]}"
        figures = f"difference {number(gap.mean)}, 95% interval {span(gap.low, gap.high)}"
        return f"Mean {name}: {first} against {second}, {verdict} ({figures})."

    def __repr__(self) -> str:
        return "\n".join(self.sentences())


def _means(record: Record) -> dict[str, float]:
    """A measure that is itself called "cost" or "return" is told apart."""
    means = {"return": record.mean_return, "cost": record.mean_cost}
    return means | {f"info[{key!r}]" if key in means else key: mean for key, mean in record.measures.items()}


class PairedRuns:
    """
    Runs all of a profiler's policies from the same seeds, so that any two can be compared.

    :param seed: The first of the seeds, which follow one another
    """

    def __init__(self, profiler: Profiler, n_episodes: int, seed: int):
        self.profiler, self.seed, everyone = profiler, seed, range(len(profiler.policies))
        #: For each policy, one episode from each seed.
        self.episodes: list[list[Episode]] = [[] for _ in everyone]
        size = 0
        while (done := len(self.episodes[0])) < n_episodes and (size < MAX_BYTES or done < 2):
            for index, own in enumerate(self.episodes):
                own += profiler.play_from(index, seed + done)[: n_episodes - done]
                size += sum(episode.observations.nbytes for episode in own[done:])
        profiler.add([episode for own in self.episodes for episode in own])
        self.records = profiler.records(everyone)
        self._outcomes = [outcomes_of(own) for own in self.episodes]
        self._traits = [profiler.traits.values(*both) for both in zip(self.episodes, self._outcomes, strict=True)]
        # For each policy, its actions in all the episodes, policy by policy.
        self._replayed = [profiler.replay(index, [e for own in self.episodes for e in own]) for index in everyone]

    def compare(self, a: int, b: int, names: tuple[str, str]) -> Comparison:
        """The policies at these positions."""
        glossary, records = self.profiler.glossary, Records([self.records[a], self.records[b]])
        pairs, n = list(zip(self.episodes[a], self.episodes[b], strict=True)), len(self.episodes[a])
        means = _means(records[0])
        gaps = (self._outcomes[a] - self._outcomes[b])[:, bounded_columns(len(records[0].measures))]
        known = ~np.isnan(gaps).any(0) & ~np.isnan(list(means.values()))
        known[1] &= self.profiler.cost is not None
        first, second = self._traits[a], self._traits[b]
        errors, scales = (first - second).std(0, ddof=1) / np.sqrt(n), self.profiler.table([a, b]).scales()
        steps = [
            Steps(
                np.concatenate([episode.observations[:-1] for episode in pair]),
                glossary.flat_actions(np.concatenate([pair[0].actions, self._replayed[a][b * n + index]])),
                glossary.flat_actions(np.concatenate([self._replayed[b][a * n + index], pair[1].actions])),
            )
            for index, pair in enumerate(pairs)
        ]
        same_starts = all(np.array_equal(one.observations[0], two.observations[0]) for one, two in pairs)
        return Comparison(
            names,
            records,
            {key: Estimate.of(values) for key, values, shown in zip(means, gaps.T, known, strict=True) if shown},
            same_starts,
            differences(self.profiler.traits.traits, first.mean(0), second.mean(0), errors, n - 1, scales),
            Estimate.of(np.array([apart.mean() for apart in disagree(steps, glossary)])),
            worst_place(steps, glossary),
            self._furthest(pairs) if same_starts else None,
        )

    def _furthest(self, pairs: list[tuple[Episode, Episode]]) -> Parting | None:
        glossary, best, found = self.profiler.glossary, -1.0, None
        spread = glossary.raw(np.concatenate([episode.observations for episode in pairs[0]])).std(0)
        for index, pair in enumerate(pairs):
            shared = min(len(episode.actions) for episode in pair)
            unlike = (pair[0].actions[:shared] != pair[1].actions[:shared]).reshape(shared, -1).any(1)
            if glossary.tabular:
                gaps = np.array([len(np.setxor1d(pair[0].observations, pair[1].observations))])
            else:
                # The one that ends first stays where it ended.
                times = np.arange(max(len(episode.observations) for episode in pair))
                one, two = (glossary.raw(episode.observations).take(times, 0, mode="clip") for episode in pair)
                gaps = np.square((one - two) / np.where(spread > 0, spread, np.inf)).mean(0)
            if unlike.any() and gaps.sum() > best:
                best, found = gaps.sum(), Parting(self.seed + index, int(unlike.argmax()), int(gaps.argmax()), pair)
        return found


def compare(
    a: Any, b: Any, env: AnyEnv, n_episodes: int = 100, *, seed: int | None = None, **options: Any
) -> Comparison:
    """
    Run any two SB3 models or policies from the same seeds, and say how they differ.

    :param a: Anything with SB3's ``predict``, or a pair of that and its ``VecNormalize``; likewise ``b``
    :param env: As for ``profile``
    :param n_episodes: Episodes for each. Fewer are run if their observations would take more than 512 MB.
    :param seed: The first of the reset seeds
    :param options: The other arguments of ``profile``
    """
    n_episodes, profiler = check_integer("n_episodes", n_episodes, 2), Profiler([a, b], env, **options)
    names = (profiler.ids[0] or "a", profiler.ids[1] or "b")
    return PairedRuns(profiler, n_episodes, first_seed(seed)).compare(0, 1, names)
