"""The manual's code runs as it stands, each page from top to bottom, and its links lead somewhere."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from sb3_cameo import CAMEO
from sb3_cameo.analysis import profile

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MAX_STEPS = 120_000


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_a_page_runs(page, tmp_path, monkeypatch):
    learn, names = CAMEO.learn, {"__name__": __name__}
    monkeypatch.setattr(CAMEO, "learn", lambda model, steps=MAX_STEPS, **rest: learn(model, steps, **rest))
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    for code in blocks(page):
        if "onnx" in code:
            pytest.importorskip("onnxruntime")
        exec(code, names)
    plt.close("all")
    assert isinstance(names["model"], CAMEO)


@pytest.mark.parametrize("code", blocks(ROOT / "docs" / "how-it-works.md"), ids=lambda _: "")
def test_a_model_with_the_users_own_parts_learns(code):
    exec(code, names := {"__name__": __name__})
    model = names["model"].learn(4000)
    # Doing nothing useful scores under 10.
    assert profile(model, "CartPole-v1", 5, seed=0)[0].mean_return > 15


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path
