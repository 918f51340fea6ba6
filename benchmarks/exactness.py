"""
Compare the chains' draws with densities that can be computed, and print the tables.

    python -m benchmarks.exactness draws      # total variation from f, with controls that must fail
    python -m benchmarks.exactness bootstrap  # what the bootstrap's screen saves at a fixed temperature
"""

import argparse
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.paper import print_table, spread
from benchmarks.tasks import TASKS
from sb3_cameo import CAMEO, Bootstrap, CrankNicolson, ExpReturn, MeanReturn, Proposal, RandomWalk
from sb3_cameo.analysis import diagnostics
from sb3_cameo.emitters import chains

SEEDS = range(5)
TEMPERATURE = 2.0
N_CHAINS = 32
N_PRIOR_DRAWS = 200_000
MAX_DISTANCE = 0.05
# Student's t with 31 degrees of freedom passes this in one of 16 cells about once in 3,000 runs.
MAX_ERRORS = 5.0


class StopAfter(BaseCallback):
    """Ends ``learn()`` once every chain has made ``n_iterations``."""

    def __init__(self, n_iterations: int):
        super().__init__()
        self.n_iterations = n_iterations

    def _on_step(self) -> bool:
        chains = self.model._search.chains  # type: ignore[attr-defined]
        return chains is None or min(chains.trace.iterations) < self.n_iterations


class TableEnv(gym.Env):
    """
    Starts in state 0 and lasts ``horizon`` steps.

    :param table: ``table[state][action]`` lists equally likely (next state, reward) pairs
    """

    def __init__(self, table: list[list[list[tuple[int, float]]]], horizon: int):
        self.table, self.horizon = table, horizon
        self.observation_space, self.action_space = spaces.Discrete(len(table)), spaces.Discrete(len(table[0]))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = self.time = 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        outcomes = self.table[self.state][action]
        self.state, reward = outcomes[int(self.np_random.random() * len(outcomes))]
        self.time += 1
        return self.state, reward, self.time == self.horizon, False, {}

    def exponential_moment(self, actions: tuple[int, ...], rate: float) -> float:
        """E[exp(rate x return)] of the policy with this action in each state."""
        outcomes, moments = [self.table[state][action] for state, action in enumerate(actions)], np.ones(len(actions))
        for _ in range(self.horizon):
            moments = np.array([np.mean([np.exp(rate * r) * moments[s] for s, r in pairs]) for pairs in outcomes])
        return float(moments[0])


PROBLEMS = {
    "bandit": ([[[(0, 0)], [(0, 1)], [(0, 3)]]], 1),
    # A sure thing, a fair lottery and a small bet: the utilities rank them differently.
    "noisy bandit": ([[[(0, 1)], [(0, -4), (0, 4)], [(0, 0), (0, 1)]]], 1),
    # The first action pays a little at once; the second may lead on, to a state that pays more.
    "MDP": (
        [
            [[(0, 0.5)], [(0, 0), (1, 0)]],
            [[(0, 1), (1, -1)], [(2, 0), (2, 1)]],
            [[(2, 2), (0, 3)], [(1, -2), (2, 0)]],
        ],
        4,
    ),
}


class NoHastings(CrankNicolson):
    """A control: an asymmetric move that claims to be symmetric."""

    def propose(self, *args: Any) -> Proposal:  # type: ignore[override]
        return Proposal(super().propose(*args).candidates)


@dataclass(frozen=True)
class Case:
    """
    :param problem: A key of ``PROBLEMS``
    :param arguments: Further arguments of ``CAMEO``
    :param n_envs: Envs that run side by side
    :param patches: Names of ``sb3_cameo.emitters.chains`` to replace, so as to break it
    """

    problem: str
    arguments: dict[str, Any] = field(default_factory=dict)
    n_envs: int = 1
    patches: dict[str, Any] = field(default_factory=dict)


EXACT = {
    "bandit": Case("bandit"),
    "bandit, random walk": Case("bandit", {"moves": [RandomWalk((0.5, 1.0))], "policy_kwargs": {"net_arch": []}}),
    "noisy bandit": Case("noisy bandit"),
    "noisy bandit, mean of 3": Case("noisy bandit", {"utility": MeanReturn(n_episodes=3)}),
    "noisy bandit, ExpReturn of 3": Case("noisy bandit", {"utility": ExpReturn(n_episodes=3)}),
    "noisy bandit, screen": Case("noisy bandit", {"bootstrap": Bootstrap()}),
    "MDP": Case("MDP"),
    "MDP, 8 envs, screen": Case("MDP", {"bootstrap": Bootstrap()}, n_envs=8),
}
CONTROLS = {
    "bandit, no Hastings term": Case("bandit", {"moves": [NoHastings((0.2, 0.45))]}),
    "noisy bandit, incumbent run again": Case("noisy bandit", {"utility": MeanReturn(reestimate=True)}),
    "bandit, screen not corrected for": Case(
        "bandit", {"bootstrap": Bootstrap()}, patches={"delayed_correction": lambda forward, backward: 0.0}
    ),
    "noisy bandit, bootstrap decides": Case("noisy bandit", {"bootstrap": Bootstrap(decides=True)}),
}


class Fit(NamedTuple):
    """Total variation between the draws and f, and the largest gap in any cell in Monte Carlo standard errors."""

    distance: float
    errors: float

    @property
    def passes(self) -> bool:
        """Whether both are within their limits."""
        return self.distance <= MAX_DISTANCE and self.errors <= MAX_ERRORS


def learn(case: Case, n_iterations: int, seed: int) -> CAMEO:
    """Run a case's chains for a number of iterations each."""

    def make() -> TableEnv:
        return TableEnv(*PROBLEMS[case.problem])

    arguments = {"temperature": TEMPERATURE, "curiosity": None, "n_chains": N_CHAINS, "seed": seed} | case.arguments
    model = CAMEO("MlpPolicy", make() if case.n_envs == 1 else DummyVecEnv([make] * case.n_envs), **arguments)
    with mock.patch.dict(vars(chains), case.patches):
        return model.learn(10**9, StopAfter(n_iterations), log_interval=None)


def _cell_shares(model: CAMEO, positions: np.ndarray) -> np.ndarray:
    """
    The share of positions in each cell: an action for every state, and a length above or below the prior's median.

    Behaviour alone would miss an error that only rescales the weights, as a dropped Hastings term does.
    """
    basis, n_states, n_actions = model._search.basis, model.observation_space.n, model.action_space.n
    states = np.broadcast_to(np.arange(n_states), (len(positions), n_states))
    actions = basis.actor.outputs(basis.to_weights(positions), states).argmax(-1)
    is_long = np.square(positions).sum(1) > positions.shape[1] - 2 / 3
    shape = (*[n_actions] * n_states, 2)
    cells = np.ravel_multi_index((*actions.T, is_long), shape)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape) / len(cells)


def density(model: CAMEO, problem: str) -> np.ndarray:
    """The mass of f in each cell: the prior's, from independent draws, times the utility, by dynamic programming."""
    rng, n_weights, env = np.random.default_rng(0), model._search.actor.n_weights, TableEnv(*PROBLEMS[problem])
    batches = (rng.standard_normal((N_PRIOR_DRAWS // 20, n_weights)) for _ in range(20))
    mass = np.mean([_cell_shares(model, positions) for positions in batches], 0)
    n_averaged = 1 if model.utility is None or isinstance(model.utility, ExpReturn) else model.utility.n_episodes or 1
    for actions in np.ndindex(mass.shape[:-1]):
        mass[actions] *= env.exponential_moment(actions, 1 / (n_averaged * TEMPERATURE)) ** n_averaged
    return mass / mass.sum()


def fit(model: CAMEO, problem: str) -> Fit:
    """Compare a model's draws with f. The chains are independent, so their spread gives the Monte Carlo error."""
    shares = np.array([_cell_shares(model, positions) for positions in diagnostics.trace(model).positions])
    expected = density(model, problem)
    gaps = np.abs(shares.mean(0) - expected)
    variances = shares.var(0, ddof=1) / len(shares) + expected / N_PRIOR_DRAWS
    return Fit(float(gaps.sum() / 2), float((gaps / np.sqrt(variances)).max()))


def report_draws(n_iterations: int) -> None:
    """Print every case's fit, and exit with an error unless just the controls fail."""
    rows, wrong = [], []
    for name, case in (EXACT | CONTROLS).items():
        result = fit(learn(case, n_iterations, seed=1), case.problem)
        wrong += [name] * (result.passes != (name in EXACT))
        rows.append(
            {
                "Case": name if name in EXACT else f"Control: {name}",
                "Total variation": f"{result.distance:.3f}",
                "Largest gap, standard errors": f"{result.errors:.1f}",
                "Draws from f": "yes" if result.passes else "no",
            }
        )
    print_table(rows)
    if wrong:
        raise SystemExit(f"Unexpected results: {wrong}")


def report_bootstrap() -> None:
    """Print the cost of an accepted move and of an effective draw, with and without the screen."""
    problems = {
        "MDP": (lambda: TableEnv(*PROBLEMS["MDP"]), TEMPERATURE),
        "Gridworld": (TASKS["Gridworld"].make, 20.0),
        "CartPole-v1": (TASKS["CartPole-v1"].make, 200.0),
    }
    rows = []
    for name, (make, temperature) in problems.items():
        for bootstrap in (None, Bootstrap()):
            costs = []
            for seed in SEEDS:
                arguments = {"temperature": temperature, "curiosity": None, "n_chains": 4, "bootstrap": bootstrap}
                model = CAMEO("MlpPolicy", make(), seed=seed, **arguments).learn(10**9, StopAfter(600), None)
                trace = diagnostics.trace(model)
                counts = (trace.accepted[:, -1].sum(), diagnostics.convergence(trace.returns).ess)
                costs.append(model.num_timesteps / np.array([4 * 600, *counts]))
            names = ("Steps an iteration", "Steps an accepted move", "Steps an effective draw")
            row = {"Task": name, "T": f"{temperature:g}", "Screen": "on" if bootstrap else "off"}
            rows.append(row | {key: spread(cost, 1) for key, cost in zip(names, np.transpose(costs), strict=True)})
    print_table(rows)


def main() -> None:
    """Print one table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["draws", "bootstrap"])
    parser.add_argument("--iterations", type=int, default=1000, help="of each chain, for the table of draws")
    args = parser.parse_args()
    report_draws(args.iterations) if args.table == "draws" else report_bootstrap()


if __name__ == "__main__":
    main()
