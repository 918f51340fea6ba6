"""Where a worker lives: in a process on this machine, or in a Ray actor."""

import multiprocessing.util
import os
import signal
import sys
from abc import ABC, abstractmethod
from concurrent import futures
from contextlib import suppress
from multiprocessing.connection import Connection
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
    A loky process, which is a new interpreter, as with spawn, but does not run the user's script again.

    Each end of its pipe is held by one process alone, so a death shows even in the middle of a message. An executor
    would wait for the rest for ever.
    """

    def __init__(self) -> None:
        from loky.backend.process import LokyProcess
        from loky.backend.utils import kill_process_tree

        self._pipe, other_end = multiprocessing.Pipe()
        process = LokyProcess(target=_serve, args=(other_end,), env=ONE_THREAD)
        process.start()
        other_end.close()
        # It also runs at the program's end, which would otherwise wait for the process.
        self._kill = multiprocessing.util.Finalize(self, kill_process_tree, (process,), exitpriority=0)
        # A full pipe blocks its writer, so each direction has a thread.
        self._sender, self._reader = futures.ThreadPoolExecutor(1), futures.ThreadPoolExecutor(1)

    def send(self, message: bytes) -> futures.Future:
        self._sender.submit(self._pipe.send_bytes, message)
        return self._reader.submit(self._pipe.recv_bytes)

    def receive(self, receipt: futures.Future, timeout: float | None = None) -> bytes:
        try:
            return receipt.result(timeout)
        except (EOFError, OSError) as error:
            raise WorkerDied("Its process has ended, or does not answer.") from error

    def kill(self) -> None:
        self._kill()
        self._sender.shutdown(cancel_futures=True)
        self._reader.shutdown(cancel_futures=True)
        self._pipe.close()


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


def _serve(pipe: Connection) -> None:
    """Answer messages until the main process has gone."""
    # Ctrl-C reaches the whole process group, and is the main process's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # An env's own subprocesses must not hold the pipe open, and do not know loky's start method.
    if os.name == "posix":
        os.set_inheritable(pipe.fileno(), False)
        os.register_at_fork(after_in_child=pipe.close)
    multiprocessing.set_start_method(None, force=True)
    worker = Worker()
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send_bytes(worker.serve(pipe.recv_bytes()))
