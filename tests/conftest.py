import pytest
import torch as th

from sb3_cameo.rollouts.workers import hosts, team, worker

th.set_num_threads(1)


@pytest.fixture
def inline(monkeypatch):
    """The class of the hosts. The messages whose numbers are in its ``fatal`` kill their worker."""

    class Inline(hosts.Host):
        alive, fatal, n_started, n_sent = set(), (), 0, 0

        def __init__(self):
            self.worker = worker.Worker()
            self.alive.add(self)
            Inline.n_started += 1

        def send(self, message):
            Inline.n_sent += 1
            if self.n_sent in self.fatal:
                self.worker = None
            return self.worker and self.worker.serve(message)

        def receive(self, receipt, timeout=None):
            if receipt is None:
                raise hosts.WorkerDied("Killed.")
            return receipt

        def kill(self):
            self.alive.remove(self)

    monkeypatch.setattr(team, "ProcessHost", Inline)
    monkeypatch.setattr(worker.gc, "freeze", lambda: None)
    return Inline
