"""Pictures of policies. Each ``plot_`` function draws on the axes given, or on new ones, and returns them."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("The plots need Matplotlib: pip install 'sb3_cameo[plot]'") from error

from sb3_cameo.analysis.plots.animation import animate
from sb3_cameo.analysis.plots.behaviours import plot_behaviours, plot_similarity, plot_trajectories
from sb3_cameo.analysis.plots.grids import plot_routes, plot_visitation
from sb3_cameo.analysis.plots.risk import pareto_front, plot_returns, plot_risk_return
from sb3_cameo.analysis.plots.training import plot_training

__all__ = [
    "animate",
    "pareto_front",
    "plot_behaviours",
    "plot_returns",
    "plot_risk_return",
    "plot_routes",
    "plot_similarity",
    "plot_training",
    "plot_trajectories",
    "plot_visitation",
]
