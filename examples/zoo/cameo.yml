# Beside RL Zoo's own keys, any argument of CAMEO can be given.
CartPole-v1:
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: !!float 3e5
  target_return: 475

default:
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: !!float 1e6
