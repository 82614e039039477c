"""The queue of logins at a bastion. Nothing is dialled."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support import until
from trainup.machines.errors import UnreachableError
from trainup.machines.ssh import bastions


@pytest.mark.parametrize(("reason", "dials"), [("Connection timed out", 8), ("Connection closed by remote host", 20)])
def test_a_silent_bastion_costs_one_timeout_and_a_dropped_login_costs_the_others_nothing(monkeypatch, reason, dials):
    queued, dialled, timed_out = [], [], threading.Event()

    class Places(threading.Semaphore):
        def __enter__(self):
            queued.append(self)
            return super().__enter__()

    bastion = SimpleNamespace(address="192.0.2.1", port=22)
    monkeypatch.setattr(bastions, "_QUEUES", {})
    monkeypatch.setattr(bastions, "threading", SimpleNamespace(Semaphore=Places))

    def log_in(host):
        with pytest.raises(UnreachableError, match=reason), bastions.turn_at(bastion):
            dialled.append(host)
            timed_out.wait(60)
            raise UnreachableError(reason)

    with ThreadPoolExecutor(20) as pool:
        results = pool.map(log_in, range(20))
        until(lambda: len(queued) == 20 and len(dialled) >= 8, 60)
        under_way = len(dialled)
        timed_out.set()
        list(results)
    assert (under_way, len(dialled)) == (8, dials)
    with bastions.turn_at(bastion):
        pass
