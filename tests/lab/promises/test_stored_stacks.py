"""Today's code against what each release wrote on hosts, on a swarm and in a cluster."""

import pytest

from tests.releases import RELEASES, stored
from tests.support import project_in

from .. import hosts, kube
from . import places, stored_clusters, stored_machines

pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_an_upgrade_replaces_nothing_on_hosts_or_on_a_swarm(release, tmp_path):
    with hosts.start("containers", hosts.PLANS[:2]) as lab:
        places.fix_machine_ids(lab)
        for kind in ("cpu-hosts", "containers", "swarm"):
            if kind == "swarm":
                stored_machines.form_a_swarm(lab)
            with project_in(lab, tmp_path, kind, passphrase=places.PASSPHRASE) as project:
                entries = stored.read(release, kind, stored.own_values(project) | stored_machines.values(lab))
                stored.put_project(project, entries)
                with stored_machines.put(lab, kind, entries):
                    assert stored.harm_in_preview(project) == []


def test_an_upgrade_replaces_nothing_in_a_cluster(release, tmp_path):
    with kube.start("trainer", controllers=[]) as lab:
        for kind in ("operator", "trainer"):
            with project_in(lab, tmp_path, kind, passphrase=places.PASSPHRASE) as project:
                entries = stored.read(release, kind, stored.own_values(project) | stored_clusters.values(lab))
                stored_clusters.put(lab, kind, entries)
                stored.put_project(project, entries)
                assert stored.harm_in_preview(project) == []
