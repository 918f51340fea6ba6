"""CAMEO's own arguments, checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sb3_cameo.archive.behaviour import Descriptor
from sb3_cameo.archive.limits import Limits, limits_on
from sb3_cameo.checks import check_cost_and_behaviour, check_integer, check_number
from sb3_cameo.curiosity import Curiosity, ExpectedError, ForwardModel
from sb3_cameo.describing.measures import Wanted, as_measured
from sb3_cameo.guidance import Bootstrap, GuidedMove
from sb3_cameo.mcmc.moves import CrankNicolson, Move
from sb3_cameo.mcmc.priors import GaussianPrior, Prior
from sb3_cameo.rollouts.costs import Cost
from sb3_cameo.rollouts.measures import Measured
from sb3_cameo.utility import MeanReturn

CURIOSITIES: dict[str, type[Curiosity]] = {"expected_error": ExpectedError, "forward_model": ForwardModel}
DEFAULT_MOVES = (CrankNicolson(), GuidedMove())


@dataclass
class Settings:
    """See ``CAMEO`` for each argument. None stands for the default of a part."""

    target_return: float | None
    tolerance: float
    n_chains: int
    temperature: float | str
    curiosity: Curiosity | str | None
    max_episode_steps: int | None
    utility: MeanReturn
    cost: Cost | None
    behaviour: Descriptor | None
    prior: Prior
    moves: Sequence[Move]
    bootstrap: Bootstrap | None
    rehearsal: float
    n_policies: int
    emitters: Sequence[Callable[..., Any]] | None
    measures: Wanted = None
    cost_limit: float | Mapping[str, float] | None = None
    #: Each limit, by the key of its measure, or by None if it is on the main cost.
    limits: dict[str | None, float] = field(init=False)
    #: Each key of ``info`` that has a column in ``Evidence.outcomes``, and how it is reduced.
    measured: Measured = field(init=False)
    #: The temperature if it is a number. Chains are then plain Metropolis chains that do not interact.
    fixed_temperature: float | None = field(init=False)

    def __post_init__(self) -> None:
        if self.target_return is not None:
            self.target_return = check_number("target_return", self.target_return)
        self.tolerance = check_number("tolerance", self.tolerance, 0, 1)
        self.rehearsal = check_number("rehearsal", self.rehearsal, 0)
        self.n_policies = check_integer("n_policies", self.n_policies)
        self.n_chains = check_integer("n_chains", self.n_chains)
        if self.max_episode_steps is not None:
            self.max_episode_steps = check_integer("max_episode_steps", self.max_episode_steps)
        self.fixed_temperature = None
        if self.temperature != "auto":
            self.fixed_temperature = check_number('temperature, if not "auto",', self.temperature, 0, above=True)
        if not isinstance(self.curiosity, str) or self.curiosity not in CURIOSITIES:
            _check_type(f"curiosity, if not one of {list(CURIOSITIES)},", self.curiosity, Curiosity)
        _check_type("bootstrap", self.bootstrap, Bootstrap)
        self.utility = _check_type("utility", self.utility, MeanReturn) or MeanReturn()
        self.prior = _check_type("prior", self.prior, Prior) or GaussianPrior()
        check_cost_and_behaviour(self.cost, self.behaviour)
        self.limits, measured = self._checked_limits(), dict(as_measured(self.measures))
        for key in filter(None, self.limits):
            if measured.setdefault(key, "sum") != "sum":
                raise ValueError(f"cost_limit bounds the sum of {key!r}, but measures asks for its {measured[key]}.")
        self.measured = tuple(measured.items())
        if self.utility.cost_weight and self.cost is None:
            raise ValueError("The utility has a cost_weight, but no cost was given: pass CAMEO(cost=...).")
        if (kinds := self.emitters) is not None and not (
            isinstance(kinds, list | tuple) and kinds and all(map(callable, kinds))
        ):
            raise ValueError(f"emitters must be a non-empty list of Emitter classes; got {kinds!r}")
        moves = DEFAULT_MOVES if self.moves is None else self.moves
        if not isinstance(moves, list | tuple) or not moves or not all(isinstance(move, Move) for move in moves):
            raise ValueError(f"moves must be a non-empty list of Move objects; got {moves!r}")
        self.moves = [move for move in moves if move.exact or self.fixed_temperature is None]
        if self.moves and all(isinstance(move, GuidedMove) for move in self.moves):
            raise ValueError("moves needs another move beside GuidedMove, for use until the critic is ready.")
        if not self.moves:
            raise ValueError("A numeric temperature needs a move with a Hastings term, such as CrankNicolson().")

    @property
    def placed_limits(self) -> Limits:
        """The limits, on their columns of ``Evidence.outcomes``."""
        return limits_on(self.limits, [key for key, _ in self.measured])

    def _checked_limits(self) -> dict[str | None, float]:
        if (given := self.cost_limit) is None:
            return {}
        if not isinstance(given, Mapping):
            if self.cost is None:
                raise ValueError("cost_limit is a number, but the model has no cost: pass cost too.")
            return {None: check_number("cost_limit, if not a dict,", given)}
        if not given or not all(key and isinstance(key, str) for key in given):
            raise ValueError(f"cost_limit must be a number, or a dict from keys of info to numbers; got {given!r}")
        return {None if key == self.cost else key: check_number(f"cost_limit[{key!r}]", given[key]) for key in given}

    def make_curiosity(self) -> Curiosity | None:
        """The user's module, or a new one of the named kind."""
        return CURIOSITIES[self.curiosity]() if isinstance(self.curiosity, str) else self.curiosity


def _check_type(name: str, value: Any, kind: type) -> Any:
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{name} must be None or an instance of {kind.__name__}; got {value!r}")
    return value
