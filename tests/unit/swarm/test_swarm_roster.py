"""Deleting a roster while its manager is in doubt. In the lab that is a matter of luck."""

import pytest

from trainup.node.provision import engine, swarm_member, swarm_roster
from trainup.node.system import HostError

GONE = "Docker says: dial unix /var/run/docker/swarm/control.sock: connect: no such file or directory"
ELECTING = "Docker says: The swarm does not have a leader."


@pytest.mark.parametrize(
    ("refusals", "is_cleaned"), [([GONE], False), ([ELECTING, GONE], False), ([ELECTING], True), ([], True)]
)
def test_a_removed_manager_has_nothing_to_clean_and_an_election_is_awaited(monkeypatch, tmp_path, refusals, is_cleaned):
    asked, left = [], list(refusals)

    def call(method, path):
        if left:
            raise HostError(left.pop(0))
        asked.append(path)
        return [{"Spec": {}}] if path == "/nodes" else []

    monkeypatch.setattr(engine, "call", call)
    monkeypatch.setattr(swarm_member, "state", lambda: {"ControlAvailable": True})

    swarm_roster.remove({"note": str(tmp_path / "note"), "label": "stack", "by": "h1"})

    assert ("/services" in asked) == is_cleaned
