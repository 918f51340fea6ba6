"""What is returned is true, and a run that has failed says so."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.holdout.envs import Haystack
from sb3_cameo import CAMEO, CVaR, ExpReturn, MeanMinusSpread, MeanReturn, UnsolvedWarning
from sb3_cameo.emitters import AdaptiveChains
from tests.envs import CUES, LENGTH, Cue, choices, mean_return, set_size, solve, solves_cue
from tests.lines import Line, fill, play


class Drive(gym.Env):
    """Throttle adds up to 0.4 to a return of 10, but a car that ends ahead of its start loses 50 one time in 50."""

    observation_space, action_space = spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (2,))
    STEPS, LANES, CHANCE, LOSS, TARGET = 100, 3, 0.02, 50, 9.5

    def __init__(self, chance=CHANCE, lane=None):
        self.chance, self.lane = chance, lane

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        lane = int(self.np_random.random() * self.LANES) if self.lane is None else self.lane
        self.time, self.x, self.y = 0, 0.0, 0.1 * lane
        return np.float32([0, self.x, self.y]), {}

    def step(self, action):
        self.time, self.x, self.y = self.time + 1, self.x + action[0] / self.STEPS, self.y + action[1] / self.STEPS
        reward, over = (10 + 0.4 * float(action[0])) / self.STEPS, self.time == self.STEPS
        if over and self.x > 0:
            reward -= self.LOSS * (self.CHANCE if self.chance is None else self.np_random.random() < self.chance)
        return np.float32([self.time / self.STEPS, self.x, self.y]), reward, over, False, {}

    @classmethod
    def true_mean(cls, policy):
        """With ``chance=None`` each episode is charged its expected loss."""
        return np.mean([mean_return(policy, cls(None, lane), 1) for lane in range(cls.LANES)])


def test_policies_that_buy_return_with_a_rare_crash_do_not_pass():
    shares = []
    for seed in range(4):
        model = CAMEO("MlpPolicy", Drive(), target_return=Drive.TARGET, seed=seed).learn(100_000)
        policies = model.sample_policies() if set_size(model) else []
        shares.append(sum(Drive.true_mean(policy) < Drive.TARGET for policy in policies) / max(len(policies), 1))
    assert np.mean(shares) <= 0.05


class Safe(gym.Env):
    """Only one code of 20 digits pays."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(8)
    CODE = np.random.default_rng(0).integers(8, size=20).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.typed = []
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.typed.append(int(action))
        observation = np.float32([len(self.typed) / 20, action / 8])
        return observation, float(self.typed == self.CODE), len(self.typed) == 20, False, {}


def test_policies_no_better_than_random_are_not_returned():
    with pytest.warns(UnsolvedWarning, match="better than random: the best return is 0, random policies get 0"):
        model = CAMEO("MlpPolicy", Safe(), seed=0).learn(30_000)
    with pytest.warns(UserWarning, match="0 verified policies.*better than random"):
        assert model.sample_policies() == []


def test_a_run_with_a_budget_says_that_the_envs_threshold_is_unmet():
    with pytest.warns(UnsolvedWarning, match="reward_threshold is 8"):
        CAMEO("MlpPolicy", "Taxi-v4", seed=0).learn(20_000)


@pytest.mark.parametrize(
    ("target", "steps", "message"),
    [
        (9.5, 20, "enough episodes to be judged. Learn for longer"),
        (11, 3000, r"not reached: the best return is 10, random policies get [\d.]+, and target_return is 11.*lower"),
        (9.99, 3000, r"verified yet.* as little as 0, so showing a mean of 9.99 needs about [\d,]+ more steps"),
    ],
)
def test_a_failed_run_gives_its_figures_and_advice_that_fits(target, steps, message):
    with pytest.warns(UnsolvedWarning, match=message):
        CAMEO("MlpPolicy", Cue(), target_return=target, emitters=[AdaptiveChains], seed=0).learn(steps)


def test_calls_that_continue_one_another_warn_of_a_cause_once_and_a_solved_run_never():
    failing, solved = CAMEO("MlpPolicy", Cue(), target_return=11, seed=0).learn(6000), solve()
    with warnings.catch_warnings(action="error", category=UnsolvedWarning):
        failing.learn(100, reset_num_timesteps=False)
        solved.learn(100).predict(CUES)


def test_a_short_run_gives_its_best_candidates_and_marks_them():
    model = CAMEO("MlpPolicy", Cue(), target_return=11, seed=0).learn(3000)
    with pytest.warns(UnsolvedWarning, match="unverified") as caught:
        assert solves_cue(model) and solves_cue(model)
    assert len(caught) == 1
    policies, records = model.sample_policies(verified=False), model.records(verified=False)
    assert len(policies) == len(records) and choices(policies[0]) == choices(model)
    assert records[0].mean_return == LENGTH and {record.verified for record in records} == {False}
    assert str(records).splitlines()[1].endswith("no")


def test_candidates_follow_the_verified_policies():
    model = fill(Line())
    flags = [record.verified for record in model.records(verified=False)]
    assert flags == sorted(flags, reverse=True) and sum(flags) == set_size(model)


@pytest.mark.parametrize("n_policies", [1, 4])
def test_an_open_ended_run_waits_for_n_policies(n_policies):
    model = CAMEO("MlpPolicy", Line(), target_return=-9, n_policies=n_policies, emitters=[AdaptiveChains], seed=0)
    model.learn(callback=lambda *_: model.num_timesteps % 100 or set_size(model) < n_policies)
    assert "callback" in model.stop_reason
    assert all(play(policy, Line()) >= -9 for policy in model.sample_policies(n_policies))


class Idle(Cue):
    """The four best policies leave the env just the same."""

    def observe(self):
        return CUES[self.cue].copy()


class Static(Cue):
    """Every policy is as good as any other, and all 16 observations are pure noise."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (16,))

    def pay(self, action):
        return 1.0

    def observe(self):
        return self.np_random.normal(size=16).astype(np.float32)


def test_actions_that_change_nothing_make_no_policy_new():
    # Noise passes a copy as new in about one run in ten, so that may happen once here.
    sizes = sorted(set_size(solve(Idle(), seed=seed).learn(15_000)) for seed in range(4))
    assert sizes in ([1, 1, 1, 1], [1, 1, 1, 2])


def test_noise_in_the_observations_makes_no_policy_new():
    assert set_size(solve(Static(), emitters=[AdaptiveChains]).learn(15_000)) == 1


class Wager(gym.Env):
    """A sure 1, or a coin toss between 4 and -1, or nothing. The last observation shows which was taken."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(3)
    PAYS = ((1, 1), (4, -1), (0, 0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return action + 1, self.PAYS[action][self.np_random.random() < 0.5], True, False, {"stake": action == 1}


@pytest.mark.parametrize(
    ("utility", "good"),
    [
        (MeanReturn(), {0, 1}),
        (ExpReturn(), {0, 1}),
        (MeanReturn(cost_weight=2), {0}),
        (CVaR(0.2), {0}),
        (MeanMinusSpread(1), {0}),
    ],
)
def test_the_target_applies_to_each_utilitys_own_worth(utility, good):
    model = solve(Wager(), n=len(good), target_return=0.5, utility=utility, cost="stake", emitters=[AdaptiveChains])
    assert sorted(int(policy.predict(0)[0]) for policy in model.learn(2000).sample_policies()) == sorted(good)


class BlowUp(gym.Wrapper):
    """After ``countdown`` steps, one observation is finite but absurd."""

    countdown = -1

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.countdown -= 1
        return observation if self.countdown else np.full_like(observation, 1e20), *rest


def test_learning_goes_on_after_one_absurd_observation():
    env = BlowUp(gym.make("CartPole-v1", max_episode_steps=100))
    model = CAMEO("MlpPolicy", env, target_return=95, seed=0).learn(20_000)
    env.countdown = 1500
    for _ in range(5):
        model.learn(10_000, reset_num_timesteps=False)
    assert model.sample_policies()


def test_haystacks_noisy_observations_do_not_swell_the_set():
    model = solve(Haystack(), target_return=1, emitters=[AdaptiveChains]).learn(40_000)
    assert 1 <= set_size(model) <= 20
