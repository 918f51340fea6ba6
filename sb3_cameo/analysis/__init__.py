"""Risk profiles, plots and the tabular oracle. The core never imports this."""
