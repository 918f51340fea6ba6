"""Gathers a report's parts and fills in its page."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from sb3_cameo.analysis.comparison import PairedRuns
from sb3_cameo.analysis.plots.style import PALETTE, colour
from sb3_cameo.analysis.profiles import Profiler
from sb3_cameo.analysis.watching import Position
from sb3_cameo.archive.records import MIN_FOR_SPREAD, MIN_FOR_TAIL, Records, number, share, span
from sb3_cameo.cameo import CAMEO
from sb3_cameo.checks import check_integer
from sb3_cameo.choosing import export
from sb3_cameo.describing.glossary import Glossary, Names
from sb3_cameo.report.clips import film
from sb3_cameo.report.figures import Trajectories, risk_pictures
from sb3_cameo.report.summary import Summary, summarise
from sb3_cameo.rollouts.envs import AnyEnv, attribute, in_subprocesses
from sb3_cameo.rollouts.normalization import supply, trained_with

# Each two policies get a comparison and a plot, and each policy a line of its own kind.
MAX_POLICIES = 2 * len(PALETTE)


def write_report(
    model: CAMEO,
    path: str | Path,
    n: int = 10,
    *,
    env: AnyEnv | None = None,
    n_episodes: int = 30,
    position: Position | None = None,
    clips: bool = True,
    title: str | None = None,
    seed: int = 0,
    observation_names: Names = None,
    action_names: Names = None,
) -> Path:
    """
    Write one HTML file from which a person can choose a policy.

    :param model: A model that has learned
    :param path: Where to write it
    :param n: How many policies to show: the best, the safest, one of each way, and then the most different
    :param env: For fresh episodes; by default the model's own. Without one, the page holds what the records do.
    :param n_episodes: Fresh episodes of each policy, or 0 to take no env steps
    :param position: As for ``plot_routes``
    :param clips: Whether to film the policies, if the env can render
    :param title: The page's heading
    :param seed: The first reset seed of the fresh episodes
    :param observation_names: As for ``profile``, and by default the model's; likewise ``action_names``
    :return: The path
    """
    path, n, seed = Path(path), check_integer("n", n), check_integer("seed", seed, 0)
    if n > MAX_POLICIES:
        raise ValueError(f"A report compares every two of its policies, so n can be at most {MAX_POLICIES}; got {n}")
    if (n_episodes := check_integer("n_episodes", n_episodes, 0)) == 1:
        raise ValueError("n_episodes must be at least 2, or 0 for no fresh episodes; got 1")
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"path must name a file in a folder that exists; got {str(path)!r}")
    search, normalizer = model._search, trained_with(model)
    names: dict[str, Any] = {
        "observation_names": observation_names or model.observation_names,
        "action_names": action_names or model.action_names,
    }
    summary = summarise(search, n, Glossary.of(model, **names, normalizer=normalizer), model._missing())
    limits = search.settings.limits
    parts: dict[str, Any] = {"records": summary.records, "fresh": None, "trajectories": [], "clips": [], "pairs": {}}

    runs_on = model.env if env is None else supply(model._wrap_env(env, 0, False), model._frozen_statistics)
    if runs_on is not None and n_episodes:
        # The episodes under way cannot go on in an env that has been used.
        if runs_on is model.env:
            model.close()
        policies, settings = export([choice.player for choice in summary.chosen], summary.records), search.settings
        profiler = Profiler(
            policies,
            runs_on,
            cost=settings.cost,
            action_masks="info" if model._mask_source == "info" else "auto" if model._mask_source else False,
            measures=dict(settings.measured),
            max_episode_steps=settings.max_episode_steps,
            **names,
        )
        parts = _fresh_parts(summary, PairedRuns(profiler, n_episodes, seed), position, clips)

    spec = None if runs_on is None or in_subprocesses(runs_on) else attribute(runs_on, "spec")
    page = _template().render(
        parts,
        title=title or ("Policies" if spec is None else f"Policies for {spec.id}"),
        summary=summary,
        limits=limits,
        risks=risk_pictures(summary.records, limits),
        n_steps=model.num_timesteps,
        normalised=normalizer is not None,
        masked=model._mask_source is not None,
    )
    path.write_text(page, encoding="utf-8")
    return path


def _fresh_parts(summary: Summary, runs: PairedRuns, position: Position | None, clips: bool) -> dict[str, Any]:
    labels = summary.records.labels()
    trajectories, pairs = Trajectories(runs, labels, position), {}
    for a, b in combinations(range(len(labels)), 2):
        found = runs.compare(a, b, (labels[a], labels[b]))
        pairs[a, b] = found.sentences(), found.furthest and trajectories.of_parting((a, b), found.furthest)
    # Whole episodes tell of actions too, which the archive does not.
    described = zip(summary.records, runs.records, strict=True)
    return {
        "records": Records(replace(record, description=fresh.description) for record, fresh in described),
        "fresh": runs.records,
        "worse": [i for i, fresh in enumerate(runs.records) if fresh.mean_high < summary.records[i].mean_low],
        "trajectories": trajectories.of_all(),
        "clips": film(runs) if clips else [],
        "pairs": pairs,
    }


def _template() -> Template:
    loader = PackageLoader("sb3_cameo.report")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.globals |= {"number": number, "share": share, "span": span, "colour": colour}
    templates.globals |= {"MIN_FOR_SPREAD": MIN_FOR_SPREAD, "MIN_FOR_TAIL": MIN_FOR_TAIL}
    return templates.get_template("page.html")
