"""When hosts are dialled, and how often. The sessions here are made up."""

import threading
from collections import defaultdict

import pytest

from trainup.machines import reach
from trainup.machines.reach import Remote, on_each
from trainup.machines.ssh.handover import Handover
from trainup.spec.machines import Host


@pytest.fixture
def sessions(monkeypatch):
    """All that were opened. Each call runs the message's `meanwhile`, if it has one."""
    opened = []

    class Session:
        def __init__(self, hop):
            self.login, self.verbs, self.closed = hop, [], False
            opened.append(self)

        def call(self, verb, message, *_, **__):
            self.verbs.append(verb)
            message.get("meanwhile", list)()
            return defaultdict(tuple)

        def close(self):
            self.closed = True

    monkeypatch.setattr(reach, "Session", Session)
    monkeypatch.setattr(reach.handover, "of", lambda login: Handover({"host": login}))
    monkeypatch.setattr(reach.route, "resolve", lambda settings, root: settings.address)
    return opened


def remote(number=1):
    return Remote(f"h{number}", Host(address=f"192.0.2.{number}"), "demo/dev")


def test_all_hosts_are_looked_at_at_once_and_only_once(sessions, monkeypatch):
    hosts, together = [remote(number) for number in (1, 2, 3)], threading.Barrier(3, timeout=60)
    monkeypatch.setattr(Remote, "message", lambda self, **fields: {"meanwhile": together.wait})
    assert on_each(hosts, lambda host: host.facts) == {host.name: host.facts for host in hosts}
    assert [session.verbs for session in sessions] == [["facts.look"]] * 3


def test_steps_in_a_row_take_one_login(sessions):
    host = remote()
    host.call("facts.look")
    with host.apart() as call:
        call("staging.prepare")
    host.glance("runs.listing")
    assert [session.verbs for session in sessions] == [["facts.look", "staging.prepare", "runs.listing"]]
    assert host.connection == {"host": "192.0.2.1"}


def test_long_work_holds_up_no_question_and_few_logins_stay_open(sessions):
    host = remote()
    with host.apart() as first, host.apart() as second:
        first("staging.prepare", meanwhile=lambda: second("images.load", meanwhile=lambda: host.glance("runs.listing")))
    assert [session.verbs for session in sessions] == [["staging.prepare"], ["images.load"], ["runs.listing"]]
    assert [session.closed for session in sessions] == [True, False, False]
