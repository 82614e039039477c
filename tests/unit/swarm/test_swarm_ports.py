"""What is made of the hosts' answers. Real firewalls are in the swarm lab."""

from dataclasses import dataclass, field

import pytest

from trainup.spec.problems import Refusal
from trainup.targets.swarm import ports


@dataclass(eq=False)
class Host:
    number: int
    deaf_to: tuple = ()
    is_root: bool = True
    late_for: int = 0
    """The number of rounds in which it hears nothing."""
    rounds: list = field(default_factory=list)

    @property
    def name(self):
        return f"h{self.number}"

    def call(self, verb, **asked):
        if verb == "swarm_services.look":
            own = {"id": self.name, "address": f"192.0.2.{self.number}", "dataPort": 7777 if self.number == 1 else None}
            return {"state": "active", "managers": {"h1": "192.0.2.1:2377"}, **own}
        if verb == "swarm_ports.may_listen":
            return {"yes": self.is_root}
        self.rounds.append(asked)
        others = [place for place in range(len(asked["peers"])) if place != asked["own"]]
        heard = [(place, n) for place in others for n, way in enumerate(asked["ways"]) if way not in self.deaf_to]
        connected = [f"TCP {port}" not in self.deaf_to for _, port in asked["calls"]]
        return {"heard": heard if len(self.rounds) > self.late_for else [], "connected": connected}


def findings(*hosts):
    return ports.Findings(hosts[0], encrypted=False), hosts


def test_a_host_that_was_late_for_one_round_is_not_blocked_and_no_run_tries_it_again():
    found, hosts = findings(Host(1), Host(2, late_for=1), Host(3))
    assert found.among(hosts) == found.before_a_run(hosts[:2], ["h1", "h2"]) == []
    assert len(hosts[1].rounds) == 2


def test_the_swarms_own_data_port_stops_only_a_run_between_hosts_that_we_brought():
    found, hosts = findings(Host(1), Host(2, deaf_to=("UDP 7777",)), Host(3))
    with pytest.raises(Refusal, match=r"UDP 7777, .* from h1 to h2 \(192.0.2.2\), from h3 to h2"):
        found.before_a_run(hosts, ["h1", "h2", "h3"])
    assert len(found.before_a_run(hosts, ["h1", "h3"])) == 1
    assert found.before_a_run(hosts[::2], ["h1", "h3"]) == []


def test_without_root_only_tcp_is_tried():
    hosts = Host(1), Host(2, deaf_to=("UDP 7777", "TCP 2377"), is_root=False)
    assert [(each.way, each.source) for each in ports.blocked(hosts, hosts[0], encrypted=True)] == [("TCP 2377", "h2")]
