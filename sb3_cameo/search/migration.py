"""Turns the search state of formats 1 and 2 into that of the present format."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sb3_cameo.archive.archive import Experience
from sb3_cameo.archive.behaviour import Behaviours, moments_scale, own_scale
from sb3_cameo.archive.candidate import ANCHOR
from sb3_cameo.archive.evidence import COST, LENGTH, RETURN, Evidence, pack_evidence, unpack_evidence
from sb3_cameo.archive.farthest import farthest_first
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Transitions
from sb3_cameo.rollouts.features import MAX_WIDTH, Features
from sb3_cameo.search.search import USER, Search
from sb3_cameo.utility import CVaR, MeanReturn

# The standard errors in the bounds by which those formats ordered the safest.
OLD_CLEAR = 2.2


def migrate(old: dict[str, Any], blank: Search) -> dict[str, Any]:
    """
    The members are kept with their records and their orders, but none has passed the present test.

    :param blank: A search with the saved settings and policy
    """
    actor, utility = blank.actor, blank.settings.utility
    state = {name: old[name] for name in ("rng", "last_ticket", "basis")}
    state["generator"] = {"spread": old["generator"]["spread"], "tally": np.zeros(2)}
    state["baseline"] = np.pad(old["baseline"], ((0, 0), (0, 1)))
    state["progress"] = {name: old["progress"][name] for name in ("steps", "best", "improved_at")}
    widths = np.array([layer.shape[1] for layer in actor.layers[:-1]])
    state["layouts"] = {"0": {"widths": widths, "last_layer_only": actor.last_layer_only}}
    if "adopted" in old:
        state["adopted"] = {"layout": 0, "weights": old["adopted"]}
    if "archive" not in old:
        state["basis"] = {}
        return state

    chains, saved = dict(old["chains"]), old["archive"]
    entries, states = _unpack(saved["evidence"]), _unpack(chains["evidence"])
    members = np.flatnonzero(np.isin([entry.uid for entry in entries], saved["admitted"]))
    behaviours, places = _orders(entries, members, saved, old["features"], blank)
    inherited = {
        "tickets": [entries[row].uid for row in members],
        "n_episodes": [len(entries[row].outcomes) for row in members],
        "outcomes": np.concatenate([entries[row].outcomes for row in members] or [np.zeros(0)]),
        "behaviours": behaviours[members],
        "places": places,
    }
    outcomes = np.concatenate([each.outcomes for each in (*entries, *states)] or [np.zeros((0, 5))])
    nets = np.concatenate([outcomes[:, RETURN] - utility.cost_weight * outcomes[:, COST], old["baseline"][:, 0]])
    ranges = [(column.min(initial=np.inf), column.max(initial=-np.inf)) for column in outcomes[:, [RETURN, COST]].T]
    experience = Experience(nets.min(initial=np.inf), nets.max(initial=-np.inf), np.array(ranges))
    numbers = [
        (each.values(utility).mean(), each.outcomes[:, LENGTH].mean(), np.inf) if len(each.outcomes) else (p, 1, np.inf)
        for each, p in zip(entries, saved["promise"], strict=True)
    ]

    # The inputs of these policies were their extractor's outputs, so nothing that was learned from inputs holds.
    same_inputs = not (actor.embeds or actor.indexed != actor.tabular)
    features = Features(actor, **old["features"]) if same_inputs else Features.of(actor, actor.sample_inputs())
    describe = Behaviours(features, blank.settings.behaviour)
    entries, states = (
        [_redescribed(each, describe, actor, same_inputs) for each in part] for part in (entries, states)
    )
    curiosity = chains.pop("curiosity", {}) if same_inputs else {}
    for name in () if same_inputs else ("critic", "bootstrap"):
        chains.pop(name, None)
    emitters = {"off_policy": chains.pop("critic")} if "network" in chains.get("critic", {}) else {}
    trained = [replace(each, weights=old["basis"]["origin"], uid=ANCHOR) for each in (*states, *entries)[:1]]
    archive = {
        "evidence": pack_evidence([entry.emptied() for entry in entries]),
        "layouts": [0] * len(entries),
        "sources": [USER] * len(entries),
        "numbers": numbers,
        "scatter": np.zeros(len(entries)),
        "n_pilot": [-1] * len(entries),
        "veteran": np.isin(np.arange(len(entries)), members),
        "distinct": [],
        "level": np.inf,
        "cost_weight": utility.cost_weight,
        "experience": asdict(experience),
        "inherited": inherited,
    }
    return state | _as_arrays(
        {
            "features": {"mean": features.mean, "scale": features.scale},
            "curiosity": curiosity,
            "trained": pack_evidence(trained if actor.last_layer_only else []),
            "emitters": emitters | {"chains": chains | {"evidence": pack_evidence(states)}},
            "archive": archive,
        }
    )


def _as_arrays(state: Any) -> Any:
    return {name: _as_arrays(value) for name, value in state.items()} if isinstance(state, dict) else np.asarray(state)


def _unpack(packed: dict[str, Any]) -> list[Evidence]:
    weights = packed.get("weights", np.zeros((0, 0)))
    return unpack_evidence(packed | {"weights": weights.ravel(), "n_weights": [weights.shape[1]] * len(weights)})


def _redescribed(evidence: Evidence, behaviours: Behaviours, actor: Actor, same_inputs: bool) -> Evidence:
    """The evidence with a behaviour of the present kind. It stands in until the policy has been run again."""
    path = evidence.path
    if not same_inputs:
        blank = actor.sample_inputs()[:1]
        path = Transitions(blank, path.actions[:1], path.rewards[:1], blank, path.terminated[:1])
    if behaviours.descriptor is not None:
        return replace(evidence, path=path)
    behaviour = behaviours.of_observations(path.next_observations, np.array([len(path.rewards)]))[0]
    return replace(evidence, path=path, behaviour=behaviour)


def _orders(
    entries: list[Evidence], members: np.ndarray, saved: dict[str, Any], features: dict[str, Any], blank: Search
) -> tuple[np.ndarray, np.ndarray]:
    """The entries' behaviours as their records showed them, and the members' places in each order."""
    if not len(members):
        return np.zeros((len(entries), 0)), np.zeros((0, 3), int)
    raw = np.array([entry.behaviour for entry in entries])
    scale, width = np.ones(raw.shape[1], np.float32), min(len(features["mean"]), MAX_WIDTH)
    if blank.settings.behaviour is not None:
        scale = own_scale(raw)
    elif not blank.actor.tabular:
        # These formats have coordinates for the actions too, after the others.
        scale[: 2 * width] = moments_scale(raw[:, : 2 * width])

    def moments(utility: MeanReturn | None) -> tuple[np.ndarray, np.ndarray]:
        rows = [(each.outcomes[:, COST] if utility is None else each.values(utility)) for each in tested]
        return np.array([row.mean() for row in rows]), np.array([np.square(row - row.mean()).sum() for row in rows])

    tested = [entry for entry in entries if len(entry.outcomes)]
    rows = np.searchsorted([row for row, entry in enumerate(entries) if len(entry.outcomes)], members)
    counts, lessons = np.array([len(each.outcomes) for each in tested]), saved["lessons"]
    (mean, squares), (tail, tail_squares), (cost, cost_squares) = map(moments, (blank.settings.utility, CVaR(), None))
    pooled = max(squares.sum() / max((counts - 1).sum(), 1), lessons["squares"] / max(lessons["degrees"], 1))
    tail = (
        tail
        - OLD_CLEAR * np.sqrt(tail_squares + CVaR().alpha ** -2 * max(pooled, lessons["catastrophe"] ** 2)) / counts
    )
    cost = (
        cost
        + OLD_CLEAR * np.sqrt(cost_squares + cost_squares.sum() / (counts.sum() + len(entries) - len(tested))) / counts
    )
    first = np.lexsort((mean[rows], np.array([entries[row].uid == ANCHOR for row in members])))[-1]
    orders = (
        farthest_first((raw / scale)[members], [int(first)], len(members)),
        np.argsort(-mean[rows], kind="stable"),
        np.lexsort((-mean[rows], -tail[rows], cost[rows])),
    )
    return raw if blank.settings.behaviour is not None else raw / scale, np.argsort(orders, 1).T
