import numpy as np
import pytest

from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.episodes import PATH_LENGTH
from sb3_cameo.search.summaries import Summariser


def random_episodes(rng, discrete):
    episodes = []
    for uid, length in enumerate([1, 2, PATH_LENGTH, *rng.integers(1, 200, 12)]):
        observations = rng.integers(60, size=length + 1) if discrete else rng.normal(size=(length + 1, 3))
        rewards, ending = rng.normal(size=length), Ending(rng.integers(4))
        episodes.append(Episode(uid, observations, np.arange(length), rewards, rewards.sum(), ending, 1.0, 2.0))
    return episodes


@pytest.mark.parametrize("discrete", [False, True])
def test_a_batch_is_summarised_as_each_episode_would_be(discrete):
    episodes = random_episodes(np.random.default_rng(0), discrete)
    for episode, summary in zip(episodes, Summariser()(episodes), strict=True):
        rewards, path, states = episode.rewards, summary.path, episode.observations[:-1].tolist()
        assert summary.rise == pytest.approx(rewards[::-1].cumsum().max())
        np.testing.assert_allclose(summary.outcome, [rewards.sum(), 2, len(rewards), 1, np.abs(rewards).sum()])

        # Each action is the number of its step.
        steps, eligible = path.actions, sorted({states.index(state) for state in states})
        assert set(steps) <= set(eligible) and len(set(steps)) == min(len(eligible), PATH_LENGTH)
        assert (steps[0], steps[-1]) == (eligible[0], eligible[-1])
        np.testing.assert_array_equal(path.observations, episode.observations[steps])
        np.testing.assert_array_equal(path.next_observations, episode.observations[steps + 1])
        np.testing.assert_array_equal(path.rewards, rewards[steps])
        ends = (steps == len(rewards) - 1) & (episode.ending == Ending.TERMINATED)
        np.testing.assert_array_equal(path.terminated, ends)
