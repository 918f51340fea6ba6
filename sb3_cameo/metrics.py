"""The logged metrics of the search and the set."""

from sb3_cameo.archive.selection import mean_distance
from sb3_cameo.search.search import Search


def search_metrics(search: Search) -> dict[str, float]:
    """Values by logger key. One that is not known yet is missing or NaN."""
    metrics: dict[str, float] = {"set/size": search.n_members}
    if (fit := search.generator.fit) is not None:
        metrics["set/generator_success_rate"] = fit.success_rate
    for emitter in search.emitters.values():
        metrics |= emitter.metrics()
    if spent := sum(account.spent for account in search.scheduler.accounts.values()):
        metrics |= {f"steps/{name}": account.spent / spent for name, account in search.scheduler.accounts.items()}
    if (now := search.verdicts) is not None:
        metrics["set/best_return"], metrics["set/level"] = float(now.estimates.mean[now.best]), float(now.level)
        if len(now.members):
            metrics["set/diversity"] = mean_distance(now.positions.points[now.members])
    return metrics
