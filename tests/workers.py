"""What workers must do wherever they run, and envs that show it from another process."""

import os
import signal
import traceback

import psutil
import pytest

from sb3_cameo import CAMEO
from tests.envs import LENGTH, Cue, learn_until, set_size, solves_cue


class Tally(Cue):
    """Adds a byte to a file of its process at each step. It fails while the folder holds a file called ``fail``."""

    def __init__(self, folder, **kwargs):
        super().__init__(**kwargs)
        self.folder = folder

    def reset(self, **kwargs):
        if (self.folder / "fail").exists() and self.n_steps:
            raise OSError("the simulator crashed")
        return super().reset(**kwargs)

    def step(self, action):
        with (self.folder / f"{os.getpid()}.steps").open("a") as file:
            file.write(".")
        return super().step(action)


def steps_taken(folder):
    """By each process."""
    return {int(path.stem): path.stat().st_size for path in folder.glob("*.steps")}


def running(pids, patience=0):
    processes = []
    for pid in pids:
        try:
            processes.append(psutil.Process(pid))
        except psutil.NoSuchProcess:
            continue
    return [process for process in psutil.wait_procs(processes, patience)[1] if process.status() != "zombie"]


def check_learning_and_faults(folder, patience=0):
    """Two workers learn, then lose one of their number, then meet an error. ``patience`` is for processes to exit."""
    model = CAMEO("MlpPolicy", lambda: Tally(folder), n_workers=2, target_return=LENGTH - 0.5, seed=0)
    learn_until(model, lambda model: set_size(model) >= 2, chunk=1003)
    assert model.num_timesteps == sum(steps_taken(folder).values()) and model.num_timesteps % 1003 == 0
    pids = list(steps_taken(folder))
    assert len(pids) == 2 and os.getpid() not in pids

    victims, before = pids[:1], model.num_timesteps

    def kill(*_):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return True

    with pytest.warns(UserWarning, match="A worker died"):
        model.learn(4000, kill, reset_num_timesteps=False)
    # The steps of the two tasks that it had not reported on are lost, and no others.
    assert model.num_timesteps == before + 4000 and 0 <= sum(steps_taken(folder).values()) - model.num_timesteps <= 1000
    assert len(steps_taken(folder)) == 3 and {info["l"] for info in model.ep_info_buffer} == {LENGTH}

    (folder / "fail").touch()
    with pytest.raises(OSError, match="simulator crashed") as caught:
        model.learn(4000, reset_num_timesteps=False)
    assert 'raise OSError("the simulator crashed")' in "".join(traceback.format_exception(caught.value))
    assert not running(steps_taken(folder), patience)
    assert set_size(model) >= 2 and all(map(solves_cue, model.sample_policies()))
