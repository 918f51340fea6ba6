"""One HTML file about a model's policies, which needs neither Python nor a network."""

try:
    import jinja2  # noqa: F401
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("The report needs Jinja and Matplotlib: pip install 'sb3_cameo[report]'") from error

from sb3_cameo.report.page import write_report

__all__ = ["write_report"]
