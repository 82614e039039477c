"""Takes a stack's records off the lab's hosts, and puts them on those of another lab."""

from contextlib import ExitStack, contextmanager

from tests.releases import stored

from .. import packages
from ..hosts.host import USER

_HOME = f"/home/{USER}"


def values(lab) -> dict[str, str]:
    keys = {f"KEY-{name}": host.host_key for name, host in lab.hosts.items()}
    return {**keys, "TORCH": str(packages.torch_env())}


def take(lab) -> list[dict]:
    homes = {name: host.path(_HOME) for name, host in lab.hosts.items()}
    return [each for name, home in homes.items() for each in stored.take_records(name, home, ".trainup/*/*/*")]


@contextmanager
def put(lab, kind, entries):
    with ExitStack() as locks:
        for name, host in lab.hosts.items():
            stored.put_files(entries, name, host.path(_HOME))
            locks.enter_context(stored.alive(host.path(f"{_HOME}/.trainup/{kind}/dev/{name}/runs/long/1")))
            host.run(["chown", "-R", f"{USER}:", _HOME])
        yield


def form_a_swarm(lab):
    first, *others = lab.hosts.values()
    first.run(["docker", "swarm", "init", "--advertise-addr", first.address])
    token = first.run(["docker", "swarm", "join-token", "--quiet", "worker"]).strip()
    for host in others:
        host.run(["docker", "swarm", "join", "--token", token, first.address])
