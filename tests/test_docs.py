"""The manual's examples of a user's own parts run as they stand."""

import re
from pathlib import Path

import pytest

from sb3_cameo.analysis import profile

PAGE = Path(__file__).parent.parent / "docs" / "how-it-works.md"


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL), ids=lambda _: "")
def test_a_model_with_the_users_own_parts_learns(code):
    exec(code, names := {"__name__": __name__})
    model = names["model"].learn(4000)
    # Doing nothing useful scores under 10.
    assert profile(model, "CartPole-v1", 5, seed=0)[0].mean_return > 15
