"""What every source of candidates must do, a user's own included."""

from dataclasses import replace

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_cameo import CAMEO, Emitter, Trial
from sb3_cameo.emitters import DEFAULT_EMITTERS, AdaptiveChains, Chains, OffPolicyEmitter, Planner
from tests.envs import Cue, learn_until, set_size, solve
from tests.lines import Line, Yard, check_records
from tests.test_saving import arrays, load, to_bytes


class HillClimber(Emitter):
    """A user's own: random steps from the best position so far."""

    def __init__(self, setup):
        super().__init__(setup)
        self.position, self.best = np.zeros(setup.actor.n_weights), -np.inf

    def ask(self, n_episodes, status):
        positions = self.position + self.rng.standard_normal((n_episodes, len(self.position)))
        return [Trial(weights) for weights in self.setup.basis.to_weights(positions)]

    def tell(self, trials, status):
        for trial in trials:
            if (gained := trial.episodes[0].total_reward) > self.best:
                self.position, self.best = self.setup.basis.to_positions(trial.weights[None])[0], gained

    def doubt(self):
        self.best = -np.inf

    def metrics(self):
        return {"train/summit": self.best}

    def state_dict(self):
        return {"position": self.position, "best": self.best}

    def load_state_dict(self, state):
        self.position, self.best = state["position"], float(state["best"])


def watched(kind, asked, told):
    class Watched(kind):
        def ask(self, n_episodes, status):
            assert n_episodes >= 1
            asked.extend(trials := super().ask(n_episodes, status))
            for trial in trials:
                assert trial.weights.shape == ((trial.actor or self.setup.actor).n_weights,)
                assert np.isfinite(trial.weights).all() and trial.size >= 1 and not trial.episodes
            return trials

        def tell(self, trials, status):
            assert all(len(trial.episodes) == trial.size and trial.evidence is not None for trial in trials)
            told.extend(trials)
            super().tell(trials, status)

    return Watched


def env_for(kind):
    """A plan needs a way to end the episode."""
    return Yard if kind is Planner else Line


def model_of(kind, emitter=None):
    """Those that refine the archive's policies have a second emitter to fill it."""
    alone = kind in (Chains, AdaptiveChains, HillClimber) or kind.name in ("gradient", "off_policy")
    emitters = [emitter or kind] + [HillClimber] * (not alone)
    temperature = 1.0 if kind is Chains else "auto"
    env = make_vec_env(env_for(kind), 3)
    return CAMEO("MlpPolicy", env, target_return=-9, n_policies=3, temperature=temperature, emitters=emitters, seed=0)


@pytest.mark.parametrize("kind", [*DEFAULT_EMITTERS, Chains, HillClimber])
def test_an_emitter_keeps_the_contract(kind, monkeypatch):
    eager = replace(OffPolicyEmitter.settings, learning_starts=0, steps_per_update=2, updates_per_episode=2)
    monkeypatch.setattr(OffPolicyEmitter, "settings", eager)
    asked, told = [], []
    least = 5 if kind is OffPolicyEmitter else 20  # it rests once the task is solved
    model = model_of(kind, watched(kind, asked, told))
    learn_until(model, lambda model: len(told) >= least and set_size(model))
    assert len(set(told)) == len(told) and set(told) <= set(asked) and len(asked) - len(told) <= 70
    check_records(model, env_for(kind)())

    # Another run from the same seed is the same in every number, and so is its copy from a file.
    twin = learn_until(model_of(kind), lambda twin: twin.num_timesteps >= model.num_timesteps)
    assert repr(twin.records(verified=False)) == repr(model.records(verified=False))
    saved = to_bytes(twin)
    np.testing.assert_equal(arrays(to_bytes(load(saved))), arrays(saved))

    # Loading with an env casts doubt, and a new call drops the trials under way.
    check_records(load(saved, make_vec_env(env_for(kind), 2)).learn(301).learn(301), env_for(kind)())


def test_a_users_emitter_solves_a_task_alone():
    assert solve(emitters=[HillClimber]).records(1)[0].verified


class Never(HillClimber):
    @classmethod
    def applies(cls, setup):
        return False


@pytest.mark.parametrize("emitters", [[Never], [HillClimber, HillClimber]])
def test_emitters_that_cannot_serve_are_refused(emitters):
    with pytest.raises(ValueError, match="emitters must apply"):
        CAMEO("MlpPolicy", Cue(), emitters=emitters).learn(1000)
