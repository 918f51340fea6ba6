"""CAMEO, PPO and DQN under the same callback and logger. Saves beside_ppo_and_dqn.png, and logs under logs/."""

import matplotlib.pyplot as plt
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

from sb3_cameo import CAMEO
from sb3_cameo.analysis import profile
from sb3_cameo.analysis.plots import plot_returns, plot_training

ENV = "CartPole-v1"


def main(total_timesteps=40_000, n_episodes=50):
    # All three have their default settings. RL Zoo's tuned ones suit DQN on this task much better.
    models = {algorithm.__name__: algorithm("MlpPolicy", ENV, seed=0, device="cpu") for algorithm in (CAMEO, PPO, DQN)}
    for name, model in models.items():
        model.set_logger(configure(f"logs/{name}", ["csv"]))
        callback = EvalCallback(
            make_vec_env(ENV, seed=1), n_eval_episodes=3, eval_freq=total_timesteps // 16, verbose=0
        )
        model.learn(total_timesteps, callback)

    records = profile(models, ENV, n_episodes, seed=2)
    print(records)
    print(f"Verified policies in CAMEO's set: {len(models['CAMEO'].records())}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
    plot_training({name: f"logs/{name}" for name in models}, "eval/mean_reward", ax=left)
    left.set_title(f"{ENV}, default settings, one seed", loc="left")
    plot_returns(records, ax=right).set_title("After training", loc="left")
    figure.savefig("beside_ppo_and_dqn.png", dpi=100)


if __name__ == "__main__":
    main()
