"""CAMEO's own policies: deterministic networks that need nothing beside them."""

from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
    create_mlp,
)
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_cameo.policies.device import choose_device
from sb3_cameo.policies.masks import MaskFormat, MaskSource, apply_masks, warn_unmasked
from sb3_cameo.policies.normalizing import NormalizingExtractor
from sb3_cameo.policies.shortcut import quick_actions
from sb3_cameo.policies.spaces import choices, n_outputs, squashing

# What PPO and A2C take in `policy_kwargs` for their optimiser, initialisation, critic and action noise.
UNUSED_KWARGS = frozenset(
    {"optimizer_class", "optimizer_kwargs", "ortho_init", "share_features_extractor"}
    | {"use_sde", "log_std_init", "full_std", "use_expln"}
)


class CameoPolicy(BasePolicy):
    """
    A features extractor followed by dense layers. It always acts deterministically.

    ``forward`` returns actions in the env's own units, so the module exports to ONNX as it is.

    :param observation_space: Observation space
    :param action_space: Action space
    :param net_arch: Widths of the hidden layers, ``[16]`` by default. Of a dict, the ``"pi"`` entry is used.
    :param activation_fn: Activation function
    :param features_extractor_class: Features extractor. Its weights are shared by all sampled policies.
    :param features_extractor_kwargs: Keyword arguments of the features extractor
    :param normalize_images: Whether to divide images by 255
    :param squash_output: Whether bounded Box actions go through tanh. Otherwise they are clipped.
    :param output_limit: If given, the last layer's outputs are clipped to this size, as SAC with gSDE does
    """

    default_net_arch: ClassVar[list[int]] = [16]
    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor
    #: Where the action masks came from under which it was verified, if there were any.
    mask_source: MaskSource = None
    #: Its ``Record``, if it came from ``sample_policies``.
    record: Any = None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.Tanh,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        squash_output: bool = True,
        output_limit: float | None = None,
    ):
        # The base class is not told of the squashing, or `predict` would rescale a second time.
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
        )
        is_dict = isinstance(observation_space, spaces.Dict)
        if is_dict and self.features_extractor_class in (FlattenExtractor, NatureCNN):
            raise ValueError("You must use `MultiInputPolicy` with a Dict observation space.")
        if not is_dict and self.features_extractor_class is CombinedExtractor:
            raise ValueError(
                f"`MultiInputPolicy` needs a Dict observation space: use `MlpPolicy` for {observation_space}"
            )
        if not (callable(activation_fn) and not isinstance(activation_fn, nn.Module)):
            raise ValueError(f"activation_fn must be a module class, such as torch.nn.ReLU; got {activation_fn!r}")
        if isinstance(net_arch, list) and len(net_arch) == 1 and isinstance(net_arch[0], dict):
            net_arch = net_arch[0]
        if isinstance(net_arch, dict):
            net_arch = net_arch.get("pi", [])
        widths = self.default_net_arch if net_arch is None else net_arch
        if not isinstance(widths, list | tuple) or not all(isinstance(w, int | np.integer) and w > 0 for w in widths):
            raise ValueError(f"net_arch must be a list of positive layer widths, or dict(pi=...); got {net_arch!r}")
        self.net_arch = list(widths)
        self.activation_fn = activation_fn
        self.squash = squash_output
        self.features_extractor = self.make_features_extractor()
        self.action_net = nn.Sequential(
            *create_mlp(self.features_extractor.features_dim, n_outputs(action_space), self.net_arch, activation_fn)
        )
        self.output_limit = output_limit
        if output_limit is not None:
            self.action_net.append(nn.Hardtanh(-output_limit, output_limit))
        self.set_training_mode(False)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "net_arch": self.net_arch,
            "activation_fn": self.activation_fn,
            "features_extractor_class": self.features_extractor_class,
            "features_extractor_kwargs": self.features_extractor_kwargs,
            "squash_output": self.squash,
            "output_limit": self.output_limit,
        }

    def save(self, path: str) -> None:
        """Write SB3's file of a policy, with ``mask_source``."""
        saved = {"state_dict": self.state_dict(), "data": self._get_constructor_parameters()}
        th.save(saved | {"mask_source": self.mask_source}, path)

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto") -> Self:
        """Load a policy that ``save`` wrote. With ``"auto"``, a small dense one stays on the CPU."""
        from sb3_cameo.identity import attach, record_in  # Records are built on this module.

        saved = th.load(path, map_location="cpu", weights_only=False)
        policy = cls(**saved["data"])
        policy.load_state_dict(saved["state_dict"])
        policy.mask_source = saved.get("mask_source")
        return attach(policy.to(choose_device(policy, device)), record_in(saved))

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        if isinstance(features_extractor, NormalizingExtractor):
            obs = features_extractor.normalize(obs)
        return super().extract_features(_conform(obs, self.observation_space), features_extractor)

    def forward(self, obs: PyTorchObs, deterministic: bool = True, action_masks: Any = None) -> th.Tensor:
        outputs = self.action_net(self.extract_features(obs, self.features_extractor))
        space = self.action_space
        if action_masks is not None:
            masks = th.as_tensor(action_masks, dtype=th.bool, device=outputs.device)
            outputs = apply_masks(outputs, masks.reshape(outputs.shape[0], MaskFormat(space).width))
        elif self.mask_source is not None:
            warn_unmasked()
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes, start = choices(space)
            actions = th.stack([part.argmax(1) for part in outputs.split(sizes, 1)], 1)
            actions = actions + th.as_tensor(start, device=outputs.device)
        elif isinstance(space, spaces.Box):
            constants = (*squashing(space, self.squash), space.low.ravel(), space.high.ravel())
            squashed, middle, half_width, low, high = (th.as_tensor(c, device=outputs.device) for c in constants)
            actions = th.where(squashed, middle + half_width * outputs.tanh(), outputs).clamp(low.float(), high.float())
        else:
            actions = (outputs > 0).to(th.int8)
        assert space.shape is not None
        return actions.reshape(-1, *space.shape)

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self(observation)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        SB3's ``predict``, computed in NumPy where that is possible. No noise is ever added.

        :param action_masks: The valid actions for each observation, as for ``MaskablePPO``. Without them, a policy that
            was verified under masks chooses among all actions, and gives an ``UnmaskedWarning``.
        """
        # A subclass may have changed any part of the forward pass.
        plain = type(self) in (CameoPolicy, LinearPolicy)
        if plain and (actions := quick_actions(self, observation, action_masks)) is not None:
            return actions, state
        if action_masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict was given Gymnasium's (observation, info): pass the observation alone.")
        self.set_training_mode(False)
        obs, is_batch = self.obs_to_tensor(observation)
        n = len(next(iter(obs.values())) if isinstance(obs, dict) else obs)
        masks = MaskFormat(self.action_space, self.mask_source).read(action_masks, n)
        with th.no_grad():
            chosen = self(obs, action_masks=masks).cpu().numpy()
        return chosen if is_batch else chosen.squeeze(0), state


MlpPolicy = CameoPolicy


class LinearPolicy(CameoPolicy):
    """A policy with no hidden layer."""

    default_net_arch: ClassVar[list[int]] = []


class CnnPolicy(CameoPolicy):
    """A policy for images, on SB3's ``NatureCNN``."""

    default_extractor = NatureCNN


class MultiInputPolicy(CameoPolicy):
    """A policy for Dict observations, on SB3's ``CombinedExtractor``."""

    default_extractor = CombinedExtractor


def check_maskable(policy: BasePolicy) -> CameoPolicy:
    """Return the policy, or refuse one whose ``predict`` could not act under masks as it was verified."""
    if not isinstance(policy, CameoPolicy):
        raise ValueError(
            f"{type(policy).__name__}.predict takes no action masks. Use one of CAMEO's own policies, such as "
            '"MlpPolicy", or ignore the masks with action_masks=False.'
        )
    return policy


def _conform(obs: Any, space: spaces.Space) -> Any:
    """Make categories start at zero and give scalars an axis, as SB3's preprocessing assumes."""
    if isinstance(space, spaces.Dict):
        return {key: _conform(part, space[key]) for key, part in obs.items()}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
        return obs - th.as_tensor(space.start, device=obs.device)
    return obs.reshape(-1, 1) if isinstance(space, spaces.Box) and not space.shape else obs
