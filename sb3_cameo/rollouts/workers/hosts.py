"""Where a worker lives: in a process on this machine, or in a Ray actor."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from concurrent import futures
from functools import cache
from typing import Any

from sb3_cameo.rollouts.workers.worker import Worker

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"), "1"
)


class WorkerDied(Exception):
    """A worker's process has gone, and its episodes with it."""


class Host(ABC):
    """Starts one ``Worker``, which serves messages in the order in which they are sent."""

    @abstractmethod
    def send(self, message: bytes) -> Any:
        """Send a message without waiting, and return a receipt."""

    @abstractmethod
    def receive(self, receipt: Any, timeout: float | None = None) -> bytes:
        """Wait for the reply to a message. Raises ``WorkerDied``, also if the time runs out."""

    @abstractmethod
    def kill(self) -> None:
        """End the worker now."""


class ProcessHost(Host):
    """
    A loky executor of one process. A pool of several would lose them all when one dies.

    loky starts a new interpreter, as spawn does, but does not run the user's script again.
    """

    def __init__(self) -> None:
        import loky

        # Ctrl-C reaches the whole process group, and is the main process's to handle.
        ignore = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        self._executor = loky.ProcessPoolExecutor(1, context=loky.backend.get_context("loky"), env=ONE_THREAD, **ignore)

    def send(self, message: bytes) -> futures.Future:
        try:
            return self._executor.submit(_serve, os.getpid(), message)
        except futures.BrokenExecutor as error:
            (receipt := futures.Future[bytes]()).set_exception(error)
            return receipt

    def receive(self, receipt: futures.Future, timeout: float | None = None) -> bytes:
        try:
            return receipt.result(timeout)
        except (futures.BrokenExecutor, TimeoutError) as error:
            raise WorkerDied(str(error)) from error

    def kill(self) -> None:
        self._executor.shutdown(kill_workers=True)


class RayHost(Host):
    """A Ray actor that holds one CPU."""

    def __init__(self) -> None:
        import ray

        self._ray, self._cluster = ray, ray_cluster()
        self._actor: Any = ray.remote(num_cpus=1)(Worker).remote()  # type: ignore[call-overload]

    def send(self, message: bytes) -> Any:
        self._check_connected()
        return self._actor.serve.remote(message)

    def receive(self, receipt: Any, timeout: float | None = None) -> bytes:
        self._check_connected()
        try:
            return self._ray.get(receipt, timeout=timeout)
        except self._ray.exceptions.RayError as error:
            raise WorkerDied(str(error)) from error

    def kill(self) -> None:
        if ray_cluster() == self._cluster:
            self._ray.kill(self._actor)

    def _check_connected(self) -> None:
        # Any call to Ray would otherwise start a new cluster.
        if not self._ray.is_initialized():
            raise WorkerDied("Ray has been shut down.")


def ray_cluster() -> str | None:
    """Identifies the connection that ``ray.init()`` made, or None if there is none. It never imports Ray."""
    if (ray := sys.modules.get("ray")) is None or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return f"{context.get_node_id()} {context.get_job_id()}"


def check_room(n_workers: int) -> None:
    """Refuse more workers than Ray can place, which would wait for ever."""
    if ray_cluster() is not None and (n_cpus := int(sys.modules["ray"].cluster_resources().get("CPU", 0))) < n_workers:
        raise ValueError(
            f"n_workers={n_workers} takes one CPU each, and the Ray cluster has {n_cpus}. "
            "Lower n_workers, or grow the cluster first."
        )


def _serve(parent: int, message: bytes) -> bytes:
    return _resident(parent).serve(message)


@cache
def _resident(parent: int) -> Worker:
    """This process's worker. The process ends with its parent, even if that is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    # Windows keeps a dead parent's id, and its virtual environments put a launcher in between.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    # An env's own subprocesses would inherit loky's start method, which they do not know.
    multiprocessing.set_start_method(None, force=True)
    return Worker()
