"""A search as nested dicts of plain arrays, and back. These names are the saved format."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import torch as th

from sb3_cameo.archive.archive import Archive, Experience
from sb3_cameo.archive.candidate import Candidate, Inherited
from sb3_cameo.archive.evidence import pack_evidence, split, unpack_evidence
from sb3_cameo.archive.generator import Centre, Fit, Generator
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.batch import Player
from sb3_cameo.policies.layouts import reshaped
from sb3_cameo.rollouts.features import Features
from sb3_cameo.search.progress import Progress
from sb3_cameo.search.scheduler import Account
from sb3_cameo.search.search import Search
from sb3_cameo.search.warm_up import Baseline


def dump(search: Search) -> dict[str, Any]:
    """All that the search has learned. Trials under way are left out."""
    basis, archive, adopted = search.basis, search.archive, search.adopted
    candidates = [] if archive is None else list(archive.candidates.values())
    centres = [] if search.generator.fit is None else search.generator.fit.centres
    holders = (*candidates, *centres, adopted)
    actors = list(dict.fromkeys([search.actor, *(each.actor for each in holders if each is not None)]))
    layouts = {actor: index for index, actor in enumerate(actors)}
    state: dict[str, Any] = {
        "rng": json.dumps(search.rng.bit_generator.state),
        "last_ticket": search.last_uid,
        "generator": _dump_generator(search.generator, layouts),
        "progress": asdict(search.progress),
        "baseline": search.baseline.rows,
        "basis": {"mean": basis.mean, "scale": basis.scale, "origin": basis.origin, "gain": basis.gain},
        "layouts": {str(index): _dump_layout(actor) for index, actor in enumerate(actors)},
        "adopted": {} if adopted is None else {"layout": actors.index(adopted.actor), "weights": adopted.weights},
    }
    if archive is None:
        return state
    features, curiosity = archive.behaviours.features, search.curiosity
    return state | {
        "measured": json.dumps(search.settings.measured),
        "features": {"mean": features.mean, "scale": features.scale},
        "curiosity": {} if curiosity is None else curiosity.get_state() | {"kind": np.array(type(curiosity).__name__)},
        "trained": pack_evidence([] if search.trained is None else [search.trained]),
        "emitters": {name: emitter.state_dict() for name, emitter in search.emitters.items()},
        "accounts": {name: asdict(account) for name, account in search.scheduler.accounts.items()},
        "archive": _dump_archive(archive, candidates, layouts),
    }


def restore(blank: Search, state: dict[str, Any]) -> Search:
    """The inverse of ``dump``, with the settings and the kind of policy of ``blank``."""
    layouts = state["layouts"]
    actors = [_restore_layout(blank.actor, layouts[str(index)]) for index in range(len(layouts))]
    search = Search(blank.settings, actors[0], np.random.default_rng(0), blank.any_width)
    search.last_uid, search.baseline = state["last_ticket"].item(), Baseline(state["baseline"])
    search.generator, search.progress = (
        _restore_generator(state["generator"], actors),
        Progress(**_fields(state["progress"])),
    )
    search.basis = replace(search.basis, **_fields(state["basis"]))
    if adopted := state.get("adopted"):
        search.adopted = Player(actors[adopted["layout"]], adopted["weights"])
    if "archive" in state:
        if (measured := str(state.get("measured", "[]"))) != json.dumps(search.settings.measured):
            raise ValueError(
                "measures and the keys of cost_limit cannot be changed on loading, since the saved episodes hold "
                f"only {measured}. Use profile() for other measures."
            )
        search.trained = next(iter(unpack_evidence(state["trained"])), None)
        archive = search.start(Features(search.actor, **state["features"]), state.get("curiosity"))
        archive.random = search.baseline.play(search.settings.utility)
        _restore_archive(archive, state["archive"], actors)
        for name, emitter in search.emitters.items():
            if name in state.get("emitters", {}):
                emitter.load_state_dict(state["emitters"][name])
        for name in search.scheduler.accounts.keys() & state.get("accounts", {}).keys():
            search.scheduler.accounts[name] = Account(**_fields(state["accounts"][name]))
        search.archive = archive
    search.rng.bit_generator.state = json.loads(state["rng"].item())
    return search


def _fields(saved: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: value if value.ndim else value.item() for name, value in saved.items()}


def _dump_generator(generator: Generator, layouts: dict[Actor, int]) -> dict[str, Any]:
    state = {"spread": generator.spread, "tally": generator.tally}
    if (fit := generator.fit) is None:
        return state
    actors, weights, behaviours = zip(*fit.centres, strict=True)
    centres = {"layouts": [layouts[actor] for actor in actors], "weights": np.concatenate(weights)}
    numbers = {item.name: getattr(fit, item.name) for item in fields(fit) if item.name != "centres"}
    return state | {"fit": numbers, "centres": centres | {"behaviours": np.array(behaviours)}}


def _restore_generator(saved: dict[str, Any], actors: list[Actor]) -> Generator:
    fit = None
    if centres := saved.get("centres"):
        owners = [actors[index] for index in centres["layouts"]]
        weights = split(centres["weights"], np.array([actor.n_weights for actor in owners]))
        fit = Fit(list(map(Centre, owners, weights, centres["behaviours"], strict=True)), **_fields(saved["fit"]))
    return Generator(saved["spread"].item(), saved["tally"], fit)


def _dump_layout(actor: Actor) -> dict[str, Any]:
    tensors = actor.policy.state_dict() if actor.has_trunk else {}
    return {
        "widths": [layer.shape[1] for layer in actor.layers[:-1]],
        "last_layer_only": actor.last_layer_only,
        "policy": {name: tensor.cpu().numpy() for name, tensor in tensors.items()},
    }


def _restore_layout(like: Actor, saved: dict[str, Any]) -> Actor:
    widths, only_last = [int(width) for width in saved["widths"]], bool(saved["last_layer_only"])
    same = only_last or widths == [layer.shape[1] for layer in Actor(like.policy).layers[:-1]]
    policy = reshaped(like.policy, None if same else widths)
    if "policy" in saved:
        policy.load_state_dict({name: th.tensor(value) for name, value in saved["policy"].items()})
    return Actor(policy, only_last)


def _dump_archive(archive: Archive, candidates: Sequence[Candidate], layouts: dict[Actor, int]) -> dict[str, Any]:
    inherited = [each.inherited for each in candidates if each.inherited is not None]
    return {
        "evidence": pack_evidence([each.evidence for each in candidates]),
        "layouts": [layouts[each.actor] for each in candidates],
        "sources": [each.source for each in candidates],
        "numbers": [(each.fitness, each.length, each.level) for each in candidates],
        "scatter": [np.broadcast_to(each.scatter, each.evidence.behaviour.shape) for each in candidates],
        "n_pilot": [-1 if each.n_pilot is None else each.n_pilot for each in candidates],
        "veteran": [each.ex_member for each in candidates],
        "distinct": sorted(archive.distinct),
        "level": archive.level,
        "cost_weight": archive.utility.cost_weight,
        "experience": asdict(archive.experience),
        "inherited": {
            "tickets": [each.uid for each in candidates if each.inherited is not None],
            "n_episodes": [len(each.outcomes) for each in inherited],
            "outcomes": np.concatenate([each.outcomes for each in inherited] or [np.zeros(0)]),
            "behaviours": [each.behaviour for each in inherited],
            "places": [each.places for each in inherited],
        },
    }


def _restore_archive(archive: Archive, saved: dict[str, Any], actors: list[Actor]) -> None:
    old, limited = saved["inherited"], archive.limited
    records = map(Inherited, split(old["outcomes"], old["n_episodes"]), old["behaviours"], old["places"], strict=True)
    inherited = dict(zip(old["tickets"].tolist(), records, strict=True))
    for row, evidence in enumerate(unpack_evidence(saved["evidence"])):
        (fitness, length, level), n_pilot = saved["numbers"][row].tolist(), int(saved["n_pilot"][row])
        archive.candidates[evidence.uid] = Candidate(
            evidence,
            actors[saved["layouts"][row]],
            archive.utility,
            str(saved["sources"][row]),
            fitness,
            length,
            saved["scatter"][row],
            None if n_pilot < 0 else n_pilot,
            level,
            bool(saved["veteran"][row]),
            inherited.get(evidence.uid),
            limited,
        )
    archive.distinct, archive.level = frozenset(saved["distinct"].tolist()), float(saved["level"])
    archive.experience = seen = Experience(**_fields(saved["experience"]))
    if (weight := archive.utility.cost_weight) != saved["cost_weight"] and np.isfinite(seen.ranges).all():
        seen.floor, seen.ceiling = (seen.ranges[0] - weight * seen.ranges[1, ::-1]).tolist()
    archive.settle()
