"""A sampler as nested dicts of plain arrays, and back. These names are the saved format."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.generator import Generator
from sb3_cameo.archive.standings import Entry, Lessons
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Transitions
from sb3_cameo.rollouts.features import Features
from sb3_cameo.search.adaptive import AdaptiveChains
from sb3_cameo.search.chains import Chains, Draw
from sb3_cameo.search.examiner import Examiner
from sb3_cameo.search.progress import Progress
from sb3_cameo.search.sampler import Sampler
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.warm_up import Baseline


def dump(sampler: Sampler) -> dict[str, Any]:
    """All that the sampler has learned. Trials under way are left out."""
    basis, archive = sampler.chains.basis, sampler.archive
    state: dict[str, Any] = {
        "rng": json.dumps(sampler.rng.bit_generator.state),
        "last_ticket": sampler.last_ticket,
        "mean_length": sampler.mean_length,
        "examiner": asdict(sampler.examiner),
        "generator": asdict(sampler.generator),
        "progress": asdict(sampler.progress),
        "baseline": sampler.baseline.rows,
        "basis": {"mean": basis.mean, "scale": basis.scale, "origin": basis.origin, "gain": basis.gain},
    }
    if archive is None:
        return state
    entries, features = list(archive.entries.values()), archive.behaviours.features
    return state | {
        "features": {"mean": features.mean, "scale": features.scale},
        "chains": _dump_chains(sampler.chains),
        "archive": {
            "evidence": _pack([entry.evidence for entry in entries]),
            "promise": [entry.promise for entry in entries],
            "inherited": [entry.inherited for entry in entries],
            "admitted": sorted(archive.admitted),
            "lessons": asdict(archive.lessons),
        },
    }


def restore(settings: Settings, actor: Actor, state: dict[str, Any]) -> Sampler:
    """The inverse of ``dump``. The settings may differ from those saved."""
    sampler = Sampler(settings, actor, np.random.default_rng())
    sampler.last_ticket, sampler.mean_length = state["last_ticket"].item(), state["mean_length"].item()
    sampler.examiner = Examiner(**_fields(state["examiner"]))
    sampler.generator = Generator(**_fields(state["generator"]))
    sampler.progress = Progress(**_fields(state["progress"]))
    sampler.baseline = Baseline(state["baseline"])
    sampler.chains.basis = basis = replace(sampler.chains.basis, **_fields(state["basis"]))
    if "archive" in state:
        saved, features = state["archive"], Features(replace(basis, **state["features"]))
        sampler.archive = archive = sampler.start(features, state["chains"].get("curiosity", {}))
        archive.entries = {
            evidence.ticket: Entry(evidence, settings.utility, promise, int(inherited))
            for evidence, promise, inherited in zip(
                _unpack(saved["evidence"]), saved["promise"], saved["inherited"], strict=True
            )
        }
        archive.admitted = frozenset(saved["admitted"].tolist())
        archive.lessons = Lessons(**_fields(saved["lessons"]))
        archive.settle()
        _restore_chains(sampler.chains, state["chains"])
    sampler.rng.bit_generator.state = json.loads(state["rng"].item())
    return sampler


def _fields(saved: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: value if value.ndim else value.item() for name, value in saved.items()}


def _dump_chains(chains: Chains) -> dict[str, Any]:
    draws = [(chain, *item) for chain, items in enumerate(chains.trace.kept) for item in items]
    unique = dict.fromkeys([*filter(None, chains.states), *(draw.evidence for _, _, draw in draws)])
    rows = {evidence: row for row, evidence in enumerate(unique)}
    state: dict[str, Any] = {
        "evidence": _pack(list(unique)),
        "states": [-1 if evidence is None else rows[evidence] for evidence in chains.states],
        "temperature": chains.settings.fixed_temperature or 0.0,
        "stale": chains.stale,
        "accepted": chains.accepted,
        "tallies": [mixture.tally for mixture in chains.mixtures],
        "iterations": chains.trace.iterations,
        "draws": [(chain, iteration, rows[draw.evidence], *draw[1:]) for chain, iteration, draw in draws],
    }
    if isinstance(chains, AdaptiveChains):
        state["adaptive"] = {"costs": chains.costs, "max_rise": chains.max_rise}
    if chains.curiosity is not None:
        state["curiosity"] = chains.curiosity.get_state() | {"kind": np.array(type(chains.curiosity).__name__)}
    if chains.critic is not None:
        state["critic"] = chains.critic.get_state()
    if chains.bootstrap is not None:
        state["bootstrap"] = chains.bootstrap.state
    return state


def _restore_chains(chains: Chains, state: dict[str, Any]) -> None:
    evidence, n_chains = _unpack(state["evidence"]), len(chains.states)
    chains.states = [None if row < 0 else evidence[row] for row in np.resize(state["states"], n_chains)]
    chains.stale = np.resize(state["stale"], n_chains)
    if state["tallies"].shape == (len(chains.mixtures), *chains.mixtures[0].tally.shape):
        for mixture, tally in zip(chains.mixtures, state["tallies"], strict=True):
            mixture.tally = tally
    if isinstance(chains, AdaptiveChains) and "adaptive" in state:
        chains.costs = np.resize(state["adaptive"]["costs"], n_chains)
        chains.max_rise = state["adaptive"]["max_rise"].item()
    if chains.critic is not None and "critic" in state:
        chains.critic.set_state(state["critic"])
    if chains.bootstrap is not None and "bootstrap" in state:
        chains.bootstrap.state = state["bootstrap"]
    # Draws from other chains, or at another temperature, are not draws from this sampler.
    if len(state["states"]) == n_chains and state["temperature"] == (chains.settings.fixed_temperature or 0.0):
        chains.accepted, trace = state["accepted"], chains.trace
        trace.iterations = state["iterations"].tolist()
        for chain, iteration, row, accepted, novelty in state["draws"]:
            trace.kept[int(chain)].append((int(iteration), Draw(evidence[int(row)], int(accepted), novelty)))


def _pack(items: Sequence[Evidence]) -> dict[str, Any]:
    if not items:
        return {"tickets": []}
    return {
        "tickets": [item.ticket for item in items],
        "weights": np.array([item.weights for item in items]),
        "behaviours": np.array([item.behaviour for item in items]),
        "n_episodes": [len(item.outcomes) for item in items],
        "outcomes": np.concatenate([item.outcomes for item in items]),
        "path_lengths": [len(item.path.rewards) for item in items],
        "paths": Transitions.join([item.path for item in items])._asdict(),
    }


def _unpack(packed: dict[str, Any]) -> list[Evidence]:
    if not len(packed["tickets"]):
        return []
    outcomes = np.split(packed["outcomes"], np.cumsum(packed["n_episodes"])[:-1])
    columns = [np.split(packed["paths"][name], np.cumsum(packed["path_lengths"])[:-1]) for name in Transitions._fields]
    paths = map(Transitions, *columns)
    return list(map(Evidence, packed["tickets"].tolist(), packed["weights"], outcomes, packed["behaviours"], paths))
