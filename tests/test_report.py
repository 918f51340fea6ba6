import copy
import io
import re
import shutil
import warnings

import gymnasium as gym
import pytest

from sb3_cameo import CAMEO
from sb3_cameo.report import write_report
from tests.envs import Cue, solve
from tests.lines import Line, fill

#: Names must stay text, in the page and in its plots.
HOSTILE = "</script><img src=x onerror=alert(1)> $\\frac$ 位置"


class Shown(Line):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return observation, reward, *ends, {"fuel": abs(int(action) - 1)}

    def render(self):
        self.canvas = (image := gym.spaces.Box(0, 0, (8, 40, 3), "uint8").sample()), (_ for _ in ())
        image[:, 20 + round(8 * self.x)] = 255
        return image


@pytest.fixture(scope="module")
def model():
    return fill(Shown(), n=3, cost="fuel", observation_names=[HOSTILE])


@pytest.fixture(scope="module")
def page(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "policies.html"
    return model.report(path, 3, n_episodes=2, title=HOSTILE)


def sections(path):
    return re.findall(r'<section id="(\w+)"', path.read_text("utf-8"))


def test_the_page_is_whole_and_leaves_the_model_usable(model, page):
    text = page.read_text("utf-8")
    assert sections(page) == ["summary", "policies", "risk", "trajectories", "clips", "compare", "guarantee", "load"]
    assert "The task is solved." in text and text.count('class="pair"') == 3 and "<img src=x" not in text
    assert model.records(1, "best")[0].id in text and model.records(1, "safest")[0].id in text
    assert model.env.envs[0].render_mode is None and copy.deepcopy(model).learn(50).num_timesteps >= 50


def test_without_an_env_it_gives_what_the_records_hold(model, tmp_path):
    model.save(file := io.BytesIO())
    path = write_report(CAMEO.load(file), tmp_path / "bare.html")
    assert sections(path) == ["summary", "policies", "risk", "guarantee", "load"]
    assert "ran no new episodes" in path.read_text("utf-8")


def test_an_env_on_which_the_records_do_not_hold_is_pointed_out(model, tmp_path, page):
    worse = gym.wrappers.TransformReward(Shown(), lambda reward: reward - 100)
    path = write_report(model, tmp_path / "worse.html", 1, env=worse, n_episodes=2, clips=False)
    assert "Fresh episodes disagree" in path.read_text("utf-8") and "clips" not in sections(path)
    assert "Fresh episodes disagree" not in page.read_text("utf-8")


def test_a_run_that_failed_or_had_no_target_is_not_called_solved(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        failed = CAMEO("MlpPolicy", Cue(), target_return=11, rehearsal=0, seed=0).learn(3000)
    text = write_report(failed, tmp_path / "failed.html", 2, n_episodes=0).read_text("utf-8")
    assert "No policy is verified." in text and "target was not reached" in text and "Best candidate" in text
    text = write_report(solve(target_return=None, rehearsal=0), tmp_path / "open.html", n_episodes=0).read_text("utf-8")
    assert "No target was set" in text and "task is solved" not in text


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"n": 21}, "at most 20"),
        ({"n_episodes": 1}, "at least 2"),
        ({"path": "no/such/folder.html"}, "folder that exists"),
        ({"action_names": ["left"]}, "list of 3 names"),
        ({"position": "x", "n": 1}, "position must be a function"),
        ({"model": CAMEO("MlpPolicy", Line())}, "learn"),
    ],
)
def test_bad_input_is_named(model, tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        write_report(**{"model": model, "path": tmp_path / "page.html"} | arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_in_a_browser(page):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(offline=True)
        trouble = []
        for event in ("pageerror", "dialog", "console", "request"):
            tab.on(event, trouble.append)
        tab.goto(page.as_uri())
        assert tab.title() == tab.inner_text("h1") == HOSTILE and HOSTILE in tab.inner_text("table")
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (1280, 360):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") == width

        column = tab.locator("thead th").all_inner_texts().index("mean")
        for reverse in (True, False):
            tab.locator("thead button").nth(column).click()
            means = list(map(float, tab.locator(f"tbody tr:first-child > :nth-child({column + 1})").all_inner_texts()))
            assert means == sorted(means, reverse=reverse) and len(set(means)) > 1

        ids = tab.locator("#chosen option").all_inner_texts()
        tab.select_option("#first", ids[2])
        assert tab.locator(".pair:visible").inner_text().startswith(f"{ids[1]} against {ids[2]}")
        tab.select_option("#chosen", ids[1])
        assert f'get_policy("{ids[1]}")' in tab.inner_text("pre")

        before = [frame.screenshot() for frame in tab.locator(".frame").all()]
        tab.fill("#time", "7")
        tab.click("#play")
        tab.locator(".time", has_text="step 8").first.wait_for()
        assert [frame.screenshot() for frame in tab.locator(".frame").all()] != before
        assert [getattr(item, "url", item) for item in trouble] == [page.as_uri()]
