"""Says why a run has not solved its task, and what to do about it."""

import math
from typing import NamedTuple

from sb3_cameo.archive.verifier import bar
from sb3_cameo.search.outlook import Outlook


class UnsolvedWarning(UserWarning):
    """A run has no policy that is verified to solve its task."""


class Shortfall(NamedTuple):
    """
    :param kind: Equal for two shortfalls that have the same cause
    :param text: The cause, the figures and advice, as sentences
    """

    kind: str
    text: str


def shortfall(outlook: Outlook | None) -> Shortfall | None:
    """Why the task looks unsolved, or None. There is no outlook during the warm-up."""
    if outlook is None or (now := outlook.now) is None or (leader := now.estimates.leader) is None:
        text = "No policy has had enough episodes to be judged"
        if outlook is not None and len(outlook.random_returns):
            text += f", and random policies get {outlook.random_returns.mean():.6g}"
        return Shortfall("early", f"{text}. Learn for longer.")
    archive, best, threshold = outlook.archive, now.estimates.best_mean, outlook.threshold
    goal = None if threshold is None else f"the env's reward_threshold is {threshold:g}"
    if archive.target is not None:
        goal = f"target_return is {archive.target:g}"
    figures = f"the best return is {best:.6g}, random policies get {archive.random.mean:.6g}"
    figures += "" if goal is None else f", and {goal}"
    longer = "Learn for longer" + ("." if outlook.progress.settled() else ": it is still rising.")

    if len(now.members):
        if archive.target is None and now.estimates.anchor is None and outlook.goal_met is False:
            advice = "The policies are near the best one found, which does not solve the task."
            return Shortfall("threshold", f"The threshold was not reached: {figures}. {advice} {longer}")
        return None
    if not now.estimates.beats(archive.random) and (archive.target is None or best < now.level):
        advice = "Learn for longer, give rewards for partial progress, or start from a trained model with from_model."
        return Shortfall("random", f"No policy has been shown to do better than random: {figures}. {advice}")
    if best < now.level:
        advice = "" if archive.target is None else " If it is out of reach, lower target_return or leave it out."
        return Shortfall("target", f"The target was not reached: {figures}. {longer}{advice}")
    steps = float(now.price[leader] * max(bar(now.losses, 1) - now.evidence[leader], 0))
    price = f"about {float(f'{steps:.1g}'):,.0f} more steps" if math.isfinite(steps) else "more margin"
    remedy = "raise tolerance" if archive.target is None else "lower target_return"
    return Shortfall(
        "unverified",
        f"No policy is verified yet: {figures}. An episode has returned as little as {now.verifier.floor:.6g}, so "
        f"showing a mean of {now.level:.6g} needs {price} of testing. Learn for longer, or {remedy}.",
    )
