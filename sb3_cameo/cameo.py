"""The SB3 algorithm."""

import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_cameo import persistence, saved_settings, saving
from sb3_cameo.archive.behaviour import Descriptor
from sb3_cameo.archive.generator import Generated
from sb3_cameo.archive.records import Records
from sb3_cameo.archive.selection import Select, check_select
from sb3_cameo.checks import check_integer
from sb3_cameo.choosing import Choice, by_id, choose, export, measured_keys, ranked, records_of
from sb3_cameo.collector import Collector
from sb3_cameo.curiosity import Curiosity
from sb3_cameo.describing.glossary import Glossary, Names
from sb3_cameo.describing.measures import Wanted, warn_of_missing_measures
from sb3_cameo.emitters import Emitter
from sb3_cameo.folding import fold
from sb3_cameo.guidance import Bootstrap
from sb3_cameo.identity import attach, record_of
from sb3_cameo.logs import with_progress_bar, write_logs
from sb3_cameo.mcmc.moves import Move
from sb3_cameo.mcmc.priors import Prior
from sb3_cameo.metrics import search_metrics
from sb3_cameo.policies import CameoPolicy, CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy
from sb3_cameo.policies.actor import Actor, act_alike
from sb3_cameo.policies.batch import Player
from sb3_cameo.policies.building import build_policy
from sb3_cameo.policies.conversion import convert
from sb3_cameo.policies.device import choose_device
from sb3_cameo.policies.layouts import all_or_nothing, assign, net_arch_of, reshape, reshaped
from sb3_cameo.policies.masks import MaskSource, mask_source_of
from sb3_cameo.policies.policies import UNUSED_KWARGS, check_maskable
from sb3_cameo.rollouts import normalization
from sb3_cameo.rollouts.costs import Cost, warn_of_missing_key
from sb3_cameo.rollouts.envs import AnyEnv, PicklableEnv, as_vec_env
from sb3_cameo.rollouts.masking import MaskSetting, check_mask_setting, find_masks
from sb3_cameo.rollouts.moving import VecNormalizers
from sb3_cameo.rollouts.runner import Runner
from sb3_cameo.rollouts.workers import factory_of
from sb3_cameo.search.generation import verified_draws
from sb3_cameo.search.progress import MAX_STEPS
from sb3_cameo.search.search import MAX_POLICIES, Search
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.shortfall import UnsolvedWarning, shortfall
from sb3_cameo.search.summaries import Summary
from sb3_cameo.utility import MeanReturn

# The arguments that go to the search.
SETTINGS = [item.name for item in fields(Settings) if item.init]


class CAMEO(BaseAlgorithm):
    """
    Curiosity Augmented Metropolis for Exploratory Optimal Policies: one run, many policies that solve the task.

    Paper: https://arxiv.org/abs/2205.09433

    :param policy: ``"MlpPolicy"``, ``"LinearPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a policy class
    :param env: An env, a ``VecEnv``, a Gymnasium vector env, an id, or a function that makes any such env. The id
        of one of Gymnasium's own envs, or of this package's, gets eight copies in the default search.
    :param target_return: The mean return that a policy must reach. By default it is relative to the best one found.
    :param tolerance: Without a target, how much of the gap between the best and random policies may be given up
    :param n_policies: How many far-apart policies to verify first, and what an open-ended ``learn()`` waits for
    :param n_chains: Number of Metropolis chains, whatever the number of envs
    :param temperature: ``"auto"``, or a number in units of return, which gives plain Metropolis chains
    :param curiosity: ``"expected_error"``, ``"forward_model"``, a ``Curiosity`` object or None
    :param max_episode_steps: A cap on episode length. By default only an env that sets none is capped.
    :param n_workers: Processes that run episodes on envs of their own, or Ray actors after ``ray.init()``. They need
        an id or a factory as ``env``. With 0, episodes run in this process.
    :param utility: What to maximise: ``MeanReturn()`` by default, ``CVaR()``, ``MeanMinusSpread()`` or ``ExpReturn()``
    :param cost: A key of ``info``, or a function of ``info``, that gives a cost or failure signal at each step
    :param cost_limit: The highest mean ``cost`` of an episode that a policy may have, where ``cost`` is by default
        ``"cost"``; or a dict of such limits, by key of ``info``
    :param action_masks: ``"auto"`` obeys the env's ``action_masks()`` if it has that method, ``"info"`` obeys
        ``info["action_mask"]``, and False neither
    :param behaviour: A function from an ``Episode`` to the numbers in which policies should differ
    :param measures: Keys of ``info`` to sum over each episode for the records, or a dict from each key to ``"sum"``,
        ``"mean"``, ``"last"`` or ``"max"``
    :param observation_names: For the records' descriptions: a name for each coordinate, or for each value of a Discrete
        space. For a Dict space, a dict of such lists. Likewise ``action_names``.
    :param prior: The prior over weights, ``GaussianPrior()`` by default
    :param moves: The proposals to mix
    :param bootstrap: The paper's trajectory bootstrap, off by default
    :param rehearsal: Most steps tried on a learned model of the env, for each real step. 0 learns no model.
    :param emitters: The sources of candidates, as ``Emitter`` classes. By default, ``emitters.DEFAULT_EMITTERS``.
    :param stats_window_size: Number of episodes behind the ``rollout/`` metrics
    :param tensorboard_log: The log location for TensorBoard
    :param policy_kwargs: Arguments of the policy
    :param verbose: 0 for no output, 1 for the logged metrics
    :param seed: Seed of all randomness
    :param device: Where the policy runs. ``"auto"`` takes a GPU only for a convolutional or very large one.
    :param _init_setup_model: Whether to build the policy now
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "LinearPolicy": LinearPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: AnyEnv | None,
        *,
        target_return: float | None = None,
        tolerance: float = 0.05,
        n_policies: int = 10,
        n_chains: int = 16,
        temperature: float | str = "auto",
        curiosity: Curiosity | str | None = "expected_error",
        max_episode_steps: int | None = None,
        n_workers: int = 0,
        utility: MeanReturn | None = None,
        cost: Cost | None = None,
        cost_limit: float | Mapping[str, float] | None = None,
        action_masks: MaskSetting = "auto",
        behaviour: Descriptor | None = None,
        measures: Wanted = None,
        observation_names: Names = None,
        action_names: Names = None,
        prior: Prior | None = None,
        moves: Sequence[Move] | None = None,
        bootstrap: Bootstrap | None = None,
        rehearsal: float = 60,
        emitters: Sequence[type[Emitter]] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        if not (policy in self.policy_aliases if isinstance(policy, str) else isinstance(policy, type)):
            raise ValueError(f"Policy {policy} unknown: choose one of {list(self.policy_aliases)} or pass a class.")
        if not isinstance(policy_kwargs, dict | None):
            raise ValueError(f"policy_kwargs must be a dict; got {policy_kwargs!r}")
        # The env is attached below, because the base class refuses unbounded action spaces.
        # It is kept quiet, since it would print a device that is not chosen yet.
        super().__init__(
            policy,
            None,
            learning_rate=0.0,
            policy_kwargs=policy_kwargs,
            stats_window_size=check_integer("stats_window_size", stats_window_size),
            tensorboard_log=tensorboard_log,
            device=device,
            seed=seed,
        )
        self.verbose, self._requested_device = verbose, device
        if env is not None:
            # Workers make their own envs, and a plain chain waits for each episode, so more would stand idle.
            self.env = as_vec_env(env, verbose, widen=not n_workers and temperature == "auto")
            self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
            self.n_envs, self._vec_normalize_env = self.env.num_envs, unwrap_vec_normalize(self.env)
        if issubclass(self.policy_class, CameoPolicy) and (unused := sorted(UNUSED_KWARGS & set(self.policy_kwargs))):
            warnings.warn(f"CAMEO has no use for {unused} in policy_kwargs, and ignores them.", stacklevel=2)
            self.policy_kwargs = {name: value for name, value in self.policy_kwargs.items() if name not in unused}
        self.target_return, self.tolerance, self.n_chains = target_return, tolerance, n_chains
        self.temperature, self.curiosity, self.max_episode_steps = temperature, curiosity, max_episode_steps
        if cost is None and not isinstance(cost_limit, Mapping | None):
            cost = "cost"
        self.utility, self.cost, self.cost_limit, self.behaviour = utility, cost, cost_limit, behaviour
        self.prior, self.moves, self.bootstrap, self.n_workers = prior, moves, bootstrap, n_workers
        self.rehearsal, self.n_policies, self.emitters = rehearsal, n_policies, emitters
        self.action_masks = action_masks
        self.measures, self.observation_names, self.action_names = measures, observation_names, action_names
        #: Why the last ``learn()`` ended.
        self.stop_reason: str | None = None
        self._collector = Collector(self)
        self._frozen_statistics: normalization.Snapshot = {}
        # Whether the search is around a trained model, and whether the cost is a key that no info has held.
        self._from_trained, self._cost_missing = False, isinstance(cost, str)
        # The keys of the measures that some info has held.
        self._seen_keys: list[str] = []
        # Where the action masks came from under which the episodes so far were run.
        self._mask_source: MaskSource = None
        # The policy that `self.policy` holds, whether that needs a warning, and the last shortfall warned of.
        self._shown: Choice | None = None
        self._warned_unverified, self._warned_of = False, ""
        if self.env is not None and check_integer("n_workers", n_workers, 0):
            factory_of(self.env)
        if _init_setup_model:
            if env is None:
                raise ValueError("CAMEO needs an env. To use a saved model without one, call CAMEO.load(path).")
            self._setup_model()

    @classmethod
    def from_model(cls, trained: BaseAlgorithm, env: AnyEnv, **kwargs: Any) -> Self:
        """
        Search around a trained model, for policies that are as good and behave differently.

        The trained policy is tested first, and without a ``target_return`` near-optimal is relative to it.

        :param trained: A PPO, MaskablePPO, A2C, DQN, SAC, TD3, DDPG, TRPO, TQC, QR-DQN or ARS model, left untouched
        :param env: The env. It is given a frozen copy of the model's ``VecNormalize``, or else of its own.
        :param kwargs: CAMEO's other arguments, except ``policy_kwargs``
        """
        if not isinstance(trained, BaseAlgorithm):
            raise ValueError(f"trained must be an SB3 model, such as PPO.load(path); got {trained!r}")
        if "policy_kwargs" in kwargs:
            raise ValueError("from_model takes the architecture from the trained model: leave out policy_kwargs.")
        policy_kwargs, weights = convert(trained.policy)
        env = normalization.with_frozen_copy(cls._wrap_env(env), normalization.trained_with(trained))
        check_for_correct_spaces(env, trained.observation_space, trained.action_space)
        model = cls(CameoPolicy, env, policy_kwargs=policy_kwargs, _init_setup_model=False, **kwargs)
        model._from_trained, model._frozen_statistics = True, normalization.snapshot(env)
        model._mask_source = mask_source_of(trained.policy)
        model._setup_model()
        model.policy.load_state_dict(weights)
        was_training = trained.policy.training
        alike = act_alike(model.policy, trained.policy)
        trained.policy.set_training_mode(was_training)
        if not alike:
            raise ValueError(f"{type(trained.policy).__name__} overrides the forward pass, so CAMEO cannot copy it.")
        return model

    def _setup_model(self) -> None:
        settings = Settings(**{name: getattr(self, name) for name in SETTINGS})
        self.seed = None if self.seed is None else check_integer("seed", self.seed, 0)
        self.n_workers = check_integer("n_workers", self.n_workers, 0)
        check_mask_setting(self.action_masks)
        self._glossary()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.policy = build_policy(self.policy_class, self.observation_space, self.action_space, self.policy_kwargs)
        self._note_masks([self.policy])
        self.device = choose_device(self.policy, self._requested_device)
        self.policy.to(self.device)
        if self.verbose >= 1:
            print(f"Using {self.device} device")
        self._search = self._new_search(settings, np.random.default_rng(self.seed))
        self._search.actor.check_against_predict()

    def _new_search(self, settings: Settings, rng: np.random.Generator) -> Search:
        policy, kind = self.policy, self.policy_class
        plain = issubclass(kind, CameoPolicy) and kind.__init__ is CameoPolicy.__init__ and kind.default_net_arch
        if (any_width := bool(plain) and self.policy_kwargs.get("net_arch") is None) and policy.net_arch != plain:
            policy = reshaped(policy, plain)  # type: ignore[arg-type]
        return Search(settings, Actor(policy, self._from_trained), rng, any_width)

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 10,
        tb_log_name: str = "CAMEO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        Search for policies and verify them. The set is usable whenever this stops.

        :param total_timesteps: Env steps to take. By default it ends when it has a good set or has stopped improving,
            after 10 million steps at most, and ``stop_reason`` says which.
        :param callback: SB3 callbacks, called at every step, or with workers at every report
        :param log_interval: Rounds between logs, or None for no logs. A round is a batch of episodes.
        :param tb_log_name: The name of the run for TensorBoard
        :param reset_num_timesteps: Whether to count steps from zero. The chains and the set are kept either way.
            If False, workers wait for a while afterwards, in case of another such call.
        :param progress_bar: Whether to show a progress bar. Needs the ``progress`` extra.
        :return: The model
        """
        if self.env is None:
            raise ValueError("This model has no env: pass one to load(), or call set_env().")
        if log_interval is not None:
            log_interval = check_integer("log_interval", log_interval)
        open_ended = total_timesteps is None
        budget = MAX_STEPS if total_timesteps is None else check_integer("total_timesteps", total_timesteps, 0)
        has_callbacks, self.stop_reason = callback is not None or progress_bar, None
        try:
            self._freeze_statistics()
            if not (untouched := self._collector.resume()):
                self._search.doubt_members()
            if reset_num_timesteps or not untouched:
                self._drop_episodes()
            total_timesteps, callback = self._setup_learn(
                budget, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            if self._collector.runner is None:
                self._collector.start(self._search, self.n_workers)
            self._collector.watch(has_callbacks)
            final = reset_num_timesteps and not open_ended and self.target_return is None
            self._search.progress.expect(budget if final else np.inf)
            callback.on_training_start(locals(), globals())
            self.stop_reason = self._loop(callback, log_interval, open_ended)
            self._pause(resuming=not reset_num_timesteps)
        except BaseException:
            self._recover()
            raise
        if log_interval is not None:
            self.dump_logs()
        self._report(open_ended, continuing=not reset_num_timesteps)
        callback.on_training_end()
        return self

    def _loop(self, callback: BaseCallback, log_interval: int | None, open_ended: bool) -> str:
        """Run rounds, and return why they ended."""
        collector, began_at = self._collector, self._search.progress.steps
        while self.num_timesteps < self._total_timesteps:
            callback.on_rollout_start()
            runner = collector.intact_runner() or self._new_runner()
            # Ask
            if runner.needs_jobs:
                runner.submit([] if runner.n_queued else self._search.ask(runner.width))
            # Roll out
            runner.summarise = self._search.summariser
            proceed = collector.roll_out(runner, callback)
            # Tell: the emitters learn, and the candidates are verified.
            self._tell(collector.collect(runner), runner)
            callback.on_rollout_end()
            if not proceed:
                return "a callback stopped it"
            # Record
            self._n_updates += 1
            if log_interval is not None and self._n_updates % log_interval == 0:
                self.dump_logs()
            if open_ended and (reason := self._reason_to_stop(began_at)):
                return reason
        return f"it reached the cap of {MAX_STEPS:,} steps" if open_ended else "it used its budget"

    def _tell(self, episodes: Sequence[Summary], runner: Runner) -> None:
        self._cost_missing &= runner.cost_missing
        self._seen_keys = sorted({*self._seen_keys, *set(measured_keys(self._search)) - runner.missing_keys})
        self._check_limited_keys()
        warming_up = self._search.archive is None
        if warming_up:
            self._frozen_statistics = normalization.snapshot(self.env)
        self._search.tell(episodes)
        if warming_up:
            self._freeze_statistics()
        self._show_best()

    def _check_limited_keys(self) -> None:
        """Every policy would keep a limit on a misspelled key, so no test goes on until the key has been seen."""
        unseen = [key or self.cost for key in self._missing() if key in self._search.settings.limits]
        if unseen and (archive := self._search.archive) and any(each.n_pilot for each in archive.candidates.values()):
            raise ValueError(
                f"cost_limit applies to {unseen}, which no step's info has held. Check the spelling. If the env gives "
                "a key only rarely, let it give 0 otherwise, or pass cost=lambda info: info.get(key, 0)."
            )

    def _reason_to_stop(self, began_at: int) -> str | None:
        search = self._search
        why = shortfall(search.status)
        solved = why is None or why.kind == "unverified"
        return search.progress.reason_to_stop(began_at, solved, search.n_members, search.settings.n_policies)

    def _pause(self, resuming: bool) -> None:
        """Take in what workers have still to report, and leave the runner to wait for the next call."""
        if (runner := self._collector.intact_runner(warn=False)) is not None:
            runner.drain()
            if episodes := self._collector.collect(runner):
                self._tell(episodes, runner)
            runner.pause(resuming)

    def _recover(self) -> None:
        """Leave the model whole, wherever ``learn()`` was interrupted."""
        self._shown, self.stop_reason = None, "it was interrupted"
        self._collector.stop(gently=False)
        self._search.forget_jobs()
        self._show_best()
        VecNormalizers(self.env).repair()
        self._freeze_statistics()

    def _drop_episodes(self) -> None:
        """Forget the episodes under way, and all earlier ones if the env's masks are no longer what they had."""
        assert self.env is not None
        self._collector.reset(search := self._search)
        if (source := find_masks(self.env, self.action_masks, self._mask_source)) != self._mask_source:
            check_maskable(self.policy)
            if search.archive is not None:
                search.forget_episodes()
            self._mask_source = source
        self._note_masks([self.policy, search.actor.policy])

    def _note_masks(self, policies: list[BasePolicy]) -> list[BasePolicy]:
        """Tell these policies under which masks they are verified."""
        for policy in policies:
            if isinstance(policy, CameoPolicy):
                policy.mask_source = self._mask_source
        return policies

    def _new_runner(self) -> Runner:
        self._drop_episodes()
        return self._collector.start(self._search, self.n_workers)

    @property
    def _statistics_are_fixed(self) -> bool:
        return self._search.archive is not None or (self._from_trained and bool(self._frozen_statistics))

    def _freeze_statistics(self) -> None:
        """After warm-up, hold VecNormalize still."""
        if self.env is not None and self._statistics_are_fixed:
            normalization.freeze(self.env, self._frozen_statistics)

    def _show_best(self) -> None:
        """Make ``self.policy`` the best verified policy or, while there is none, the best candidate."""
        search, old = self._search, self._shown
        if search.adopted is None and (chosen := ranked(search, 1, "best", verified=False)):
            if old is None or old.player.weights is not chosen[0].player.weights:
                self._shown = None
                assign(self.policy, chosen[0].player)
            self._shown = chosen[0]

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        callback = super()._init_callback(callback)
        return with_progress_bar(callback) if progress_bar else callback

    def dump_logs(self) -> None:
        """Write the metrics to the logger."""
        write_logs(self, search_metrics(self._search))

    def _report(self, open_ended: bool, continuing: bool) -> None:
        """Warn of a run that has failed. Calls that continue one another warn of each cause once."""
        if self._cost_missing and self._search.n_members:
            warn_of_missing_key(self.cost)
        if self._search.n_members:
            warn_of_missing_measures([key for key in self._missing() if key is not None])
        why = shortfall(self._search.status)
        message = (
            f"CAMEO stopped after {self.num_timesteps:,} steps with {self._search.n_members} "
            f"verified policies: {self.stop_reason}."
        )
        if why is not None and open_ended:
            self.stop_reason = f"{self.stop_reason}. {why.text}"
        if why is not None and (open_ended or not continuing or why.kind != self._warned_of):
            self._warned_of = why.kind
            warnings.warn(f"{message} {why.text}", UnsolvedWarning, stacklevel=3)
        elif self.verbose >= 1:
            print(message)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        The action of the best verified policy or, with one warning, of the best candidate so far.

        Policies are verified without noise, so none is ever added.

        :param action_masks: The valid actions for each observation, as for ``MaskablePPO``
        """
        if not (self._shown is None or self._shown.verified or self._warned_unverified):
            self._warned_unverified = True
            message = "predict uses the best candidate so far, which is unverified: no policy has passed the test yet."
            warnings.warn(message, UnsolvedWarning, stacklevel=2)
        if action_masks is None:
            return self.policy.predict(observation, state, episode_start, deterministic=True)
        return check_maskable(self.policy).predict(observation, state, episode_start, action_masks=action_masks)

    def sample_policies(
        self, n: int | None = None, select: Select = "diverse", verified: bool = True
    ) -> list[BasePolicy]:
        """
        Independent copies of verified policies, each with its ``record``. It takes no env steps, and warns of too few.

        :param n: How many; all by default. Any prefix of the list is a good choice of that size.
        :param select: ``"diverse"`` (the best, then the most different), ``"best"``, ``"safest"``, a function of a
            ``Record`` (highest first; None leaves one out), or ``"chain"`` for the chains' own, unverified draws
        :param verified: If false, the best candidates so far follow the verified policies. Their records say which.
        """
        return self._export(choose(self._search, *_checked(n, select), verified, self._glossary(), self._missing()))

    def records(self, n: int | None = None, select: Select = "diverse", verified: bool = True) -> Records:
        """The risk profiles of the policies that ``sample_policies`` gives for the same arguments, in its order."""
        context = self._glossary(), self._missing()
        return records_of(self._search, choose(self._search, *_checked(n, select), verified, *context), *context)

    def get_policy(self, id: str) -> BasePolicy:
        """A copy of the policy that has this id, with a warning if it is not verified."""
        if not (choice := by_id(self._search, id)).verified:
            warnings.warn(f"Policy {id} is a candidate, which is not verified.", UnsolvedWarning, stacklevel=2)
        return self._export([choice])[0]

    def report(self, path: str | Path, n: int = 10, **options: Any) -> Path:
        """
        Write one HTML file, from which a person with no Python can choose a policy. Needs the ``report`` extra.

        :param n: How many policies to show
        :param options: Those of ``sb3_cameo.report.write_report``
        """
        from sb3_cameo.report import write_report

        return write_report(self, path, n, **options)

    def _export(self, chosen: Sequence[Choice]) -> list[BasePolicy]:
        records = records_of(self._search, chosen, self._glossary(), self._missing())
        return self._note_masks(export([choice.player for choice in chosen], records))

    def _glossary(self) -> Glossary:
        return Glossary.of(self, self.observation_names, self.action_names, normalization.trained_with(self))

    def _missing(self) -> list[str | None]:
        """The keys of the measures that no info has held, and None if the cost is such a key."""
        unseen = [key for key in measured_keys(self._search) if key not in self._seen_keys]
        return [*unseen, *[None] * self._cost_missing]

    def fold_normalization(self, policy: BasePolicy) -> CameoPolicy:
        """
        A copy of a policy that takes raw observations, and so needs no ``VecNormalize`` beside it.

        :param policy: One of this model's policies: sampled, generated, or ``model.policy``
        """
        return attach(fold(policy, normalization.trained_with(self)), record_of(policy))

    def generate_policies(self, n: int, verify: bool = True) -> Generated:
        """
        New policies from a generative model of the set. They do not join the set.

        :param n: How many. With ``verify`` there may be fewer, and a warning.
        :param verify: Whether each must pass the set's own test, which takes env steps. Without it, the result's
            ``success_rate`` and ``success_interval`` say how many such draws reached the level during ``learn()``.
        """
        n, search = check_integer("n", n), self._search
        if n > MAX_POLICIES:
            raise ValueError(f"At most {MAX_POLICIES:,} policies can be generated in one call; got n={n:,}")
        if (now := search.verdicts) is None or not (search.n_members or (not verify and now.estimates.ex_member.any())):
            raise ValueError("There is no verified policy to generate from: call learn() first, or for longer.")
        fit = search.generator.current(now, search.progress.steps)
        if not verify:
            players = fit.draw(search.rng, n)
        elif self.env is None:
            raise ValueError("Verifying takes an env: pass one to load(), call set_env(), or use verify=False.")
        else:
            self._freeze_statistics()
            try:
                self._new_runner()
                if not search.n_members:
                    raise ValueError("The env's action masks have changed: call learn() to verify the set under them.")
                players = verified_draws(now, fit, search.rng, self._collector.play, n)
                self._collector.stop()
            finally:
                self._collector.stop(gently=False)
            if len(players) < n:
                warnings.warn(f"Only {len(players)} generated policies passed, of the {n} asked for.", stacklevel=2)
        policies = Generated(self._note_masks(export(players)))
        policies.success_rate, policies.success_interval = fit.success_rate, fit.success_interval
        return policies

    @staticmethod
    def _wrap_env(env: AnyEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return as_vec_env(env, verbose, monitor_wrapper)

    def set_env(self, env: AnyEnv, force_reset: bool = True) -> None:
        """Replace the env. The set is kept, and the next ``learn()`` first checks it on the new env."""
        env = normalization.supply(self._wrap_env(env, self.verbose), self._frozen_statistics)
        check_for_correct_spaces(env, self.observation_space, self.action_space)
        if self._statistics_are_fixed:
            normalization.freeze(env, self._frozen_statistics)
        self._collector.stop()
        self.n_envs = env.num_envs
        super().set_env(env, force_reset)
        self._search.doubt_scores()

    def close(self) -> None:
        """End any workers that are waiting for another ``learn()``. The model and its env stay usable."""
        self._collector.stop()

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Load weights into ``self.policy``. The next ``learn()`` tries them as a candidate."""
        if not isinstance(parameters := load_path_or_dict, dict):
            parameters = load_from_zip_file(load_path_or_dict, device=device, load_data=False)[1]
        policy, search = self.policy, self._search
        try:
            with all_or_nothing(policy):
                if search.any_width and isinstance(policy, CameoPolicy) and "policy" in parameters and exact_match:
                    reshape(policy, net_arch_of(parameters["policy"]))
                super().set_parameters(parameters, exact_match, device)
                if not all(parameter.isfinite().all() for parameter in policy.parameters()):
                    raise ValueError("The parameters hold a NaN or infinite value.")
        finally:
            self._collector.stop()
            if search.archive is None:
                self._search = search = self._new_search(search.settings, search.rng)
        actor = Actor(reshaped(policy, None), self._from_trained)
        search.adopted, self._shown = Player(actor, actor.read()), None

    def save(
        self,
        path: str | Path | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Save the set, the chains and all else. An interrupted save leaves any earlier file as it was."""
        archive = io.BytesIO()
        super().save(archive, exclude, include)
        saving.write(path, archive, self._dump())

    @classmethod
    def load(
        cls,
        path: str | Path | io.BufferedIOBase,
        env: AnyEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a saved model, with or without an env. Keyword arguments replace saved settings."""
        archive, saved = saving.read(path)
        custom_objects, changed = saved_settings.reconcile(archive, [*SETTINGS, "seed"], custom_objects or {}, kwargs)
        persistence.discard_replaced(saved, changed, kwargs)
        if env is not None:
            env = normalization.supply(cls._wrap_env(env), persistence.statistics_of(saved))
        model = super().load(archive, env, device, custom_objects, print_system_info, force_reset, **kwargs)  # type: ignore[arg-type]
        model._restore(model._search.settings, saved)
        persistence.apply_changes(model._search, changed, model.seed, env is not None)
        if "cost" in changed:
            model._cost_missing = isinstance(model.cost, str)
        model._freeze_statistics()
        model._show_best()
        return model

    def _excluded_save_params(self) -> list[str]:
        private = ["_search", "_collector", "_frozen_statistics", "_shown", "_warned_unverified", "_warned_of"]
        return [*super()._excluded_save_params(), *private, "_requested_device", "lr_schedule"]

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds what a saved file does, and the env. The episodes under way and the logger stay behind."""
        left_behind = ("_search", "_collector", "_logger", "_vec_normalize_env")
        attributes = {name: value for name, value in vars(self).items() if name not in left_behind}
        return attributes | {
            "_shown": None,
            "_custom_logger": False,
            "env": None if self.env is None else PicklableEnv(self.env, with_factory=bool(self.n_workers)),
            "search": (self._search.settings, saving.as_arrays(self._dump())),
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        settings, saved = attributes.pop("search")
        vars(self).update(attributes, _collector=Collector(self))
        self.env = None if self.env is None else attributes["env"].open()
        self._vec_normalize_env = None if self.env is None else unwrap_vec_normalize(self.env)
        self._restore(settings, saved)
        self._show_best()

    def _dump(self) -> dict[str, Any]:
        return persistence.dump(self._search, self._collector.horizon, self._frozen_statistics)

    def _restore(self, settings: Settings, saved: dict[str, Any]) -> None:
        blank = self._new_search(settings, np.random.default_rng(0))
        self._search, self._collector.horizon, self._frozen_statistics = persistence.restore(saved, blank)


def _checked(n: int | None, select: Select) -> tuple[int | None, Select]:
    check_select(select)
    return None if n is None else check_integer("n", n), select
