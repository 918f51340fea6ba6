"""Says why a run has not solved its task, and what to do about it."""

import math
from typing import NamedTuple

from sb3_cameo.archive.estimates import MIN_EPISODES
from sb3_cameo.archive.verifier import bar
from sb3_cameo.search.status import Status


class UnsolvedWarning(UserWarning):
    """A run has no policy that is verified to solve its task."""


class Shortfall(NamedTuple):
    """
    :param kind: Equal for two shortfalls that have the same cause
    :param text: The cause, the figures and advice, as sentences
    """

    kind: str
    text: str


def shortfall(status: Status | None) -> Shortfall | None:
    """Why the task looks unsolved, or None. There is no status during the warm-up."""
    if status is None or (now := status.now) is None or (leader := now.estimates.leader) is None:
        so_far = "" if status is None or now is None else f": {_figures(status, now.estimates.mean[now.best])}"
        return Shortfall("early", f"No policy has had enough episodes to be judged{so_far}. Learn for longer.")
    archive, best = status.archive, now.estimates.best_mean
    figures = _figures(status, best)
    longer = "Learn for longer" + ("." if status.progress.settled() else ": it is still rising.")

    if len(now.members):
        if archive.target is None and now.estimates.anchor is None and status.goal_met is False:
            advice = "The policies are near the best one found, which does not solve the task."
            return Shortfall("threshold", f"The threshold was not reached: {figures}. {advice} {longer}")
        return None
    if not (estimates := now.estimates).any_feasible:
        costs = estimates.costs[estimates.count >= MIN_EPISODES]
        closest = estimates.limits.describe(costs[estimates.limits.excess(costs).argmin()])
        advice = "Learn for longer, or raise cost_limit."
        return Shortfall("limit", f"No policy has been shown to keep the limits: the closest has {closest}. {advice}")
    if not now.estimates.beats(archive.random) and (archive.target is None or best < now.level):
        advice = "Learn for longer, give rewards for partial progress, or start from a trained model with from_model."
        return Shortfall("random", f"No policy has been shown to do better than random: {figures}. {advice}")
    if best < now.level:
        advice = "" if archive.target is None else " If it is out of reach, lower target_return or leave it out."
        return Shortfall("target", f"The target was not reached: {figures}. {longer}{advice}")
    steps = float(now.price[leader] * max(bar(now.losses, 1) - now.evidence[leader], 0))
    price = f"about {float(f'{steps:.1g}'):,.0f} more steps" if math.isfinite(steps) else "more margin"
    remedy = "raise tolerance" if archive.target is None else "lower target_return"
    cause = f"An episode has returned as little as {now.verifier.floor:.6g}"
    if now.verifier.floor >= now.level:
        cause, remedy = "No episode has yet shown what can be lost", "ask for a higher return"
    claim = f"a mean of {now.level:.6g}"
    if estimates.limits:
        claim += f" within the limits, with {estimates.limits.describe(estimates.costs[leader])},"
    return Shortfall(
        "unverified",
        f"No policy is verified yet: {figures}. {cause}, so showing {claim} needs {price} of "
        f"testing. Learn for longer, or {remedy}.",
    )


def _figures(status: Status, best: float) -> str:
    archive, figures = status.archive, f"the best return is {best:.6g}"
    if math.isfinite(archive.random.mean) and not archive.limits:
        figures += f", random policies get {archive.random.mean:.6g}"
    if archive.target is not None:
        return f"{figures}, and target_return is {archive.target:g}"
    if status.threshold is not None:
        return f"{figures}, and the env's reward_threshold is {status.threshold:g}"
    return figures
