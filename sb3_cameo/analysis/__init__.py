"""
Risk profiles, comparisons, ranking and the tabular oracle. The core never imports this.

Two parts are imported by their own names: ``plots``, which needs Matplotlib, and ``diagnostics``, on the chains.
"""

from sb3_cameo.analysis.comparison import Comparison, compare
from sb3_cameo.analysis.oracle import TabularOracle
from sb3_cameo.analysis.profiles import profile, record_episodes
from sb3_cameo.analysis.ranking import Ranking, rank

__all__ = ["Comparison", "Ranking", "TabularOracle", "compare", "profile", "rank", "record_episodes"]
