"""The hosts' lab, with engines that can reserve GPUs and with images for the launchers."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support import until

from .. import hosts, packages, registry
from . import programs

IMAGE = f"{hosts.REGISTRY}/launchers:lab"
"""torch, DeepSpeed, pdsh and OpenSSH."""


@contextmanager
def start(scenario: str, plans=hosts.PLANS):
    """A fourth host keeps Debian 12's own engine."""
    engine, layers = programs.dockerd(), [programs.ssh_layer(), programs.deepspeed_layer()]
    with hosts.start("containers", plans) as lab:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: _upgrade(lab.hosts[name], engine), list(lab.hosts)[:3]))
        env = [f"PATH={packages.torch_env()}/bin:/opt/deepspeed/bin:/usr/bin:/bin", "PYTHONPATH=/opt/deepspeed"]
        lab.registry.add("launchers:lab", [registry.busybox_layer(), registry.torch_layer(), *layers], Env=env)
        lab.env["LAB_LAUNCHERS_IMAGE"] = IMAGE
        lab.config["trainup:target"]["kind"] = "swarm"
        del lab.config["trainup:target"]["runtime"]
        yield lab


def _upgrade(host, engine):
    """A diversion also holds where the package is installed later."""
    if not host.plan.bare:
        host.service("docker", "stop")
    host.run(["dpkg-divert", "--local", "--rename", "--add", "/usr/sbin/dockerd"])
    shutil.copy(engine, host.path("/usr/sbin/dockerd"))
    if not host.plan.bare:
        host.service("docker", "start")
        until(lambda: host.succeeds(["docker", "info"]), 60, what=f"Docker on {host.name}")


def lend(lab, names, prefix) -> tuple[str, dict]:
    """Return an image that runs a conda environment, and the mount that it needs. As a layer, that takes minutes."""
    name = prefix.name
    for host in (lab.hosts[each] for each in names):
        if not (copy := host.folder / "containerd" / f"lab-{name}").exists():
            packages.run(["cp", "-al", prefix, copy])
    layers = [registry.busybox_layer(), programs.ssh_layer(), programs.python_layer(prefix)]
    lab.registry.add(f"{name}:lab", layers, Env=[f"PATH={prefix}/bin:/usr/bin:/bin"])
    mount = {"path": f"/var/lib/containerd/lab-{name}", "mount": str(prefix), "readOnly": True}
    return f"{hosts.REGISTRY}/{name}:lab", mount
