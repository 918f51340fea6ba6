"""Hard limits: on the mean cost of an episode, and on actions."""
