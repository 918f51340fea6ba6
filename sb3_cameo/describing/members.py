"""The ways and the traits of a set's members, from what the archive holds. It takes no env steps."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_cameo.archive.behaviour import MAX_VISIT_WIDTH, VISIT_WEIGHT, Behaviours
from sb3_cameo.archive.candidate import Candidate
from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.describing import traits
from sb3_cameo.describing.glossary import Column, Glossary
from sb3_cameo.describing.ways import View, group, route, way_name
from sb3_cameo.describing.words import TraitTable
from sb3_cameo.policies.arrays import flattener

_WAYS: WeakKeyDictionary[Verdicts, list[str]] = WeakKeyDictionary()


def ways_of(now: Verdicts, behaviours: Behaviours) -> list[str]:
    """The name of each member's way."""
    if now not in _WAYS:
        _WAYS[now] = [way_name(index) for index in group(_views(now, behaviours)).tolist()]
    return _WAYS[now]


def _views(now: Verdicts, behaviours: Behaviours) -> list[View]:
    positions, features = now.positions, behaviours.features
    views = [View(positions.behaviours[now.members, None], float(np.sqrt(positions.noise[now.members].mean())))]
    if behaviours.descriptor is not None or features.n_states:
        return views
    # Means and deviations do not tell left of a post from right, nor clockwise from anticlockwise. Routes do.
    members, scale = _members(now), positions.scale
    paths = (np.vstack([m.evidence.path.observations, m.evidence.path.next_observations[-1:]]) for m in members)
    routes = np.array([route(features.observations(path) / scale[: features.observation_width]) for path in paths])
    # A route is that of one episode, so it says little where episodes or their starts vary much.
    scatter = np.mean([(m.scatter / scale**2).sum() / len(m.returns) for m in members])
    return [*views, View(routes, float(np.sqrt(max(scatter, routes[:, 0].var(0).sum() / 4))))]


def traits_of(now: Verdicts, behaviours: Behaviours, glossary: Glossary, measured: Sequence[str]) -> TraitTable:
    """One row for each member. The archive keeps no account of actions, so there are no traits of those."""
    members = _members(now)
    outcomes = [traits.outcome_values(each.evidence.outcomes, len(measured)) for each in members]
    table = TraitTable.of(traits.outcome_traits(measured), outcomes)
    means = np.array([each.evidence.behaviour for each in members], np.float64)
    # Roots of the summed squared deviations, which change units as the means do.
    roots = np.sqrt([np.broadcast_to(each.scatter, means.shape[1]) for each in members])
    features, columns = behaviours.features, glossary.observations
    if behaviours.descriptor is not None:
        kinds = traits.descriptor_traits(means.shape[1])
    elif features.n_states and features.n_states <= MAX_VISIT_WIDTH:
        # Visits to several states may go together, so their deviations are added, which is an upper bound.
        kinds, places = traits.visit_traits(columns)
        means, roots = means @ places / VISIT_WEIGHT, roots @ places / VISIT_WEIGHT
    elif not features.n_states and _sees_coordinates(members[0], columns, features.observation_width):
        shifts, scales = np.array([(column.shift, column.scale) for column in columns]).T
        units = np.tile(features.scale * scales, 2)
        means = means * units + np.r_[features.mean * scales + shifts, np.zeros(len(columns))]
        means, roots = (traits.moment_values(columns, *np.hsplit(both, 2)) for both in (means, roots * units))
        kinds = traits.moment_traits(columns)
    else:
        return table
    return table + TraitTable(kinds, means, np.square(roots), table.counts)


def _members(now: Verdicts) -> list[Candidate]:
    return [now.candidates[row] for row in now.members.tolist()]


def _sees_coordinates(member: Candidate, columns: Sequence[Column], width: int) -> bool:
    """Whether behaviours are made of the observation's own coordinates, and not of a projection or an extractor's."""
    actor = member.actor
    plain = type(actor.extractor) in (FlattenExtractor, CombinedExtractor) and not actor.embeds
    return plain and actor.n_inputs == len(columns) == width and flattener(actor.policy.observation_space) is not None
