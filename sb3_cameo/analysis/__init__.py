"""
Risk profiles, ranking and the tabular oracle. The core never imports this.

The plots need Matplotlib, and are imported apart from ``sb3_cameo.analysis.plots``.
"""

from sb3_cameo.analysis.oracle import TabularOracle
from sb3_cameo.analysis.profiles import profile, record_episodes
from sb3_cameo.analysis.ranking import Ranking, rank

__all__ = ["Ranking", "TabularOracle", "profile", "rank", "record_episodes"]
