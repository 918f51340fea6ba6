"""Runs of ``CAMEO`` itself, scored on what its public methods return."""

import warnings
from collections.abc import Iterator, Sequence

from benchmarks.calibration.cases import Case
from benchmarks.calibration.envs import Drive, Lever
from benchmarks.calibration.outcome import Outcome, Returned, judge
from sb3_cameo import CAMEO
from sb3_cameo.archive.verifier import TEN
from sb3_cameo.utility import MeanReturn


def run(case: Case, budgets: Sequence[int], seed: int) -> Iterator[Outcome]:
    """One run's outcome after each number of episodes."""
    env = Lever(case)
    model = CAMEO("MlpPolicy", env, target_return=case.target, utility=case.utility, cost="cost", seed=seed)
    return _outcomes(model, env, budgets)


def drive(budgets: Sequence[int], seed: int) -> Iterator[Outcome]:
    """One run's outcome after each number of steps."""
    env = Drive()
    return _outcomes(CAMEO("MlpPolicy", env, target_return=Drive.TARGET, seed=seed), env, budgets)


def _outcomes(model: CAMEO, env: Lever | Drive, budgets: Sequence[int]) -> Iterator[Outcome]:
    for budget in budgets:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of having too few policies
            model.learn(budget - model.num_timesteps, log_interval=None, reset_num_timesteps=False)
            returned = _returned(model, env)
        level = model.target_return
        if level is None:
            level = float("inf") if (now := model._search.verdicts) is None else now.level
        yield judge(returned, level, model.utility or MeanReturn(), env.blind)


def _returned(model: CAMEO, env: Lever | Drive) -> Returned:
    if not any(record.verified for record in model.records(1, verified=False)):
        return Returned()
    picks = [*model.sample_policies(1, "best"), *model.sample_policies(1, "safest"), model]
    return Returned(
        [env.truth(policy) for policy in model.sample_policies()],
        [env.truth(policy) for policy in picks],
        model.records(TEN) + model.records(1, "best"),
    )
