"""The network critic, and its own descent against torch's."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import create_mlp

from sb3_cameo import MlpPolicy
from sb3_cameo.guidance.gradients import Adam, Pass, differenced, relu
from sb3_cameo.guidance.network_critic import NET_ARCH, NetworkCritic
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts.features import Features
from tests.test_search import episode


def test_gradients_match_autograd_for_a_batch_of_networks():
    rng = np.random.default_rng(0)
    shapes = [(2, 3, 5), (2, 1, 5), (2, 5, 4), (2, 1, 4), (2, 4, 2), (2, 1, 2), (2, 7, 3)]
    *parts, inputs = arrays = [0.5 * rng.standard_normal(shape, np.float32) for shape in shapes]
    run = Pass(list(zip(parts[::2], parts[1::2], strict=True)), [relu, differenced([np.tanh]), None], inputs)
    found = [np.zeros_like(part) for part in parts]
    found.append(run.back(2 * run.outputs, list(zip(found[::2], found[1::2], strict=True))))

    a, b, c, d, e, f, x = tensors = [th.tensor(array, requires_grad=True) for array in arrays]
    (((x @ a + b).relu() @ c + d).tanh() @ e + f).square().sum().backward()
    for gradient, tensor in zip(found, tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, atol=0.02 * tensor.grad.abs().max().item())


def test_adam_matches_torch():
    rng, ours, theirs = np.random.default_rng(0), np.ones(5, np.float32), th.ones(5, requires_grad=True)
    adam, reference = Adam(ours, 0.01, decay=0.1), th.optim.AdamW([theirs], 0.01, weight_decay=0.1)
    for gradient in rng.standard_normal((50, 5), np.float32):
        theirs.grad = th.tensor(gradient)
        adam.step(gradient)
        reference.step()
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


def test_a_saved_network_is_in_the_order_of_torch_parameters():
    basis = Basis.unit(Actor(MlpPolicy(spaces.Box(-1, 1, (3,)), spaces.Discrete(2))))
    network = th.nn.Sequential(*create_mlp(3, 2, NET_ARCH)).requires_grad_(False)
    vector = th.nn.utils.parameters_to_vector(network.parameters()).numpy()
    critic, inputs = (
        NetworkCritic(basis, Features(basis.actor, basis.mean, basis.scale), np.random.default_rng(0)),
        np.eye(3, dtype=np.float32),
    )
    students, statistics = np.zeros((4, basis.actor.n_weights)), np.array([basis.mean, basis.scale])
    critic.set_state({"network": vector, "students": students, "inputs": statistics, "numbers": np.ones(2)})
    np.testing.assert_allclose(critic._best_value(inputs), network(th.tensor(inputs)).amax(1), atol=1e-5)
    np.testing.assert_array_equal(critic.get_state()["network"], vector)


@pytest.mark.parametrize("action_space", [spaces.Discrete(2), spaces.Box(-2, 2, (1,))])
def test_the_actors_learn_the_best_action_from_random_play(action_space):
    rng, actor = np.random.default_rng(0), Actor(MlpPolicy(spaces.Box(0, 200, (1,)), action_space))
    observations = rng.uniform(0, 200, (2000, 1)).astype(np.float32)
    discrete = isinstance(action_space, spaces.Discrete)
    best = (observations[:, 0] > 100).astype(int) if discrete else observations / 100 - 1
    actions = rng.integers(2, size=2000) if discrete else rng.uniform(-2, 2, (2000, 1))
    basis = Basis.standardising(actor, observations)
    features = Features.of(actor, observations)
    critic = NetworkCritic(basis, features, rng)
    rewards = -1e3 * np.square(actions - best).ravel()
    critic.observe([episode([o, o], [a], [r]) for o, a, r in zip(observations, actions, rewards, strict=True)])
    critic.train(600, [actor.read()])
    assert critic.ready

    restored = NetworkCritic(basis, features, rng)
    restored.set_state(critic.get_state())
    chosen = actor.decode(actor.outputs(restored.policies()[:1], observations[None])[0])
    assert np.abs(chosen - best).mean() < 0.15
