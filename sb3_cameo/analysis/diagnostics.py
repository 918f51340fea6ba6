"""The chains' trace as arrays, and whether they have converged."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_cameo.archive.evidence import RETURN
from sb3_cameo.cameo import CAMEO

# ArviZ needs four draws in a chain, and a lone chain is cut in two.
MIN_DRAWS = 8


@dataclass(frozen=True, eq=False)
class ChainTrace:
    """
    Arrays indexed by ``[chain, draw]``. A long run is thinned, so draws need not be successive iterations.

    :param iterations: The iteration after which each draw was taken, from zero
    :param returns: The mean return of the episodes with which the chain held the policy
    :param behaviours: The mean behaviour descriptor of those episodes, on a third axis
    :param positions: The policy's weights in the coordinates of the prior, on a third axis
    :param accepted: Candidates accepted so far
    :param novelty: Curiosity's error on the policy last run; NaN without curiosity
    """

    iterations: np.ndarray
    returns: np.ndarray
    behaviours: np.ndarray
    positions: np.ndarray
    accepted: np.ndarray
    novelty: np.ndarray

    def to_arviz(self) -> Any:
        """An ArviZ ``DataTree`` with returns, behaviours and positions. Needs the ``diagnostics`` extra."""
        posterior = {name: getattr(self, name) for name in ("returns", "behaviours", "positions")}
        sample_stats = {"accepted": self.accepted, "novelty": self.novelty}
        return _arviz().from_dict({"posterior": posterior, "sample_stats": sample_stats})


@dataclass(frozen=True)
class Convergence:
    """
    The worst figures among a quantity's coordinates. Both are NaN if it never varied.

    :param r_hat: Rank-normalised split R-hat. Above 1.01, the chains disagree.
    :param ess: Bulk effective sample size, over all chains
    """

    r_hat: float
    ess: float


def trace(model: CAMEO, include_burn_in: bool = False) -> ChainTrace:
    """
    The draws of a model's chains: those from which ``sample_policies(select="chain")`` picks.

    :param model: A model that has learned, or one that was loaded
    :param include_burn_in: Whether to start from the first iteration
    """
    if not isinstance(model, CAMEO):
        raise ValueError(f"model must be a CAMEO model; got {type(model).__name__}")
    if (chains := model._search.chains) is None:
        raise ValueError("There are no draws: the chains have not started. Learn for longer.")
    kept = chains.trace.aligned() if include_burn_in else chains.draws()
    if not kept[0]:
        raise ValueError(
            f"There are no draws{'' if include_burn_in else ' after burn-in'}: the slowest chain has made "
            f"{min(chains.trace.iterations)} iterations. Learn for longer, or with fewer chains."
        )
    draws = [[draw for _, draw in items] for items in kept]
    return ChainTrace(
        iterations=np.array([[iteration for iteration, _ in items] for items in kept]),
        returns=np.array([[draw.evidence.outcomes[:, RETURN].mean() for draw in row] for row in draws]),
        behaviours=np.array([[draw.evidence.behaviour for draw in row] for row in draws]),
        positions=chains.basis.to_positions(np.array([[draw.evidence.weights for draw in row] for row in draws])),
        accepted=np.array([[draw.accepted for draw in row] for row in draws]),
        novelty=np.array([[draw.novelty for draw in row] for row in draws]),
    )


def convergence(values: np.ndarray) -> Convergence:
    """
    R-hat and effective sample size, through ArviZ. Needs the ``diagnostics`` extra.

    :param values: Indexed by ``[chain, draw]``, with any further axes. A lone chain is compared with itself, by halves.
    """
    values = np.asarray(values, np.float64)
    if values.ndim < 2 or values.shape[1] < MIN_DRAWS or not values.size or not np.isfinite(values).all():
        raise ValueError(
            f"values must be finite, indexed by [chain, draw], with at least {MIN_DRAWS} draws in each chain; "
            f"got shape {values.shape}"
        )
    if len(values) == 1:
        values = np.concatenate(np.split(values[:, values.shape[1] % 2 :], 2, axis=1))
    columns = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
    varying = [column for column in columns if np.ptp(column) > 0]
    if not varying:
        return Convergence(np.nan, np.nan)
    arviz = _arviz()
    # Chains that are each stuck at a value of their own have no variance within, for which ArviZ gives NaN.
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hats, sizes = zip(*((arviz.rhat(column), arviz.ess(column)) for column in varying), strict=True)
    return Convergence(float(np.where(np.isnan(r_hats), np.inf, r_hats).max()), float(min(sizes)))


def summary(model: CAMEO) -> dict[str, Convergence]:
    """The convergence of a model's ``"returns"`` and ``"behaviours"`` after burn-in."""
    draws = trace(model)
    return {"returns": convergence(draws.returns), "behaviours": convergence(draws.behaviours)}


def _arviz() -> Any:
    try:
        import arviz
    except ImportError as error:
        raise ImportError("This needs ArviZ: pip install 'sb3_cameo[diagnostics]'") from error
    return arviz
