"""The logged metrics of the search and the set."""

import numpy as np

from sb3_cameo.archive.selection import mean_distance
from sb3_cameo.search.sampler import Sampler


def search_metrics(sampler: Sampler) -> dict[str, float]:
    """Values by logger key. One that is not known yet is missing or NaN."""
    chains, now = sampler.chains, sampler.standings
    metrics = {
        "train/acceptance_rate": float(chains.acceptance_rate),
        "train/temperature": float(np.median(chains.temperatures)),
        "train/curiosity_error": float(chains.novelty),
        "set/size": sampler.n_members,
        "set/generator_success_rate": sampler.generator.success_rate,
    }
    if now is not None and now.best is not None:
        metrics["set/best_return"], metrics["set/level"] = float(now.mean[now.best]), float(now.level)
        metrics["set/diversity"] = mean_distance(now.positions[now.members])
    return metrics
