"""SSH hosts with real sshd, dockerd and smbd, and beside them the machine that runs Pulumi.

Every host is on two networks. The laptop is on the office network alone, and serves images and
packages there.
"""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import until
from trainup.spec.job import DEFAULT_IMAGE

from .. import command_stand_in, packages, registry
from ..cache import cached
from ..registry import Registry
from ..sandbox import Sandbox
from ..scenarios import Lab
from . import mirror, systemd
from .host import MACHINE_WIDE, USER, Host, Plan

LAPTOP = "10.88.0.1"
REGISTRY = f"{LAPTOP}:5000"
MIRROR = f"http://{LAPTOP}:8000"
AGENT = "/run/agent"
PLANS = (
    Plan("h1", 1, ("eth0", "eth1")),
    Plan("h2", 2, ("ens3", "ibp1s0")),
    Plan("h3", 3, ("enp5s0", "bond0"), bare=True, systemd=False),
)
FOURTH = Plan("h4", 4, ("eno1", "eno2"))
DEBIAN = [
    *mirror.REMOVABLE,
    *systemd.DEBIAN,
    *("iptables", "openssh-server", "openssh-client", "sudo", "python3", "procps"),
    *("smbclient", "cifs-utils", "fuse3", "bindfs", "gpg", "gpg-agent", "apache2-utils"),
]


@dataclass
class HostsLab(Lab):
    hosts: dict[str, Host] = field(default_factory=dict)
    registry: Registry | None = None
    key: Path | None = None
    """The private key that every host accepts. The lab's SSH agent holds it too."""


@contextmanager
def start(scenario: str, plans=PLANS):
    """Docker runs from the start in every scenario but cpu-hosts."""
    packages.apt(*DEBIAN)
    docker = scenario != "cpu-hosts"
    seed = docker_seed() if docker else None
    with Sandbox("laptop") as laptop, ExitStack() as running:
        key = _set_up_laptop(laptop)
        images = Registry(laptop, REGISTRY)
        for name in ("pytorch/pytorch:lab", DEFAULT_IMAGE):
            images.add_torch(name)
        public_key = key.with_suffix(".pub").read_text()
        hosts = {plan.name: Host(plan, laptop, public_key, seed) for plan in plans}
        with ThreadPoolExecutor() as pool:
            list(pool.map(running.enter_context, hosts.values()))
        (programs := laptop.folder / "bin").mkdir()
        if not command_stand_in.real_plugin_installed():
            command_stand_in.install(programs)
        ssh_config = _write_ssh_config(laptop, hosts)
        yield HostsLab(
            sandbox=laptop,
            config=_settings(hosts, docker),
            image=f"{REGISTRY}/pytorch/pytorch:lab",
            path=[programs],
            env={"SSH_AUTH_SOCK": AGENT, "LAB_SSH_CONFIG": str(ssh_config)},
            hosts=hosts,
            registry=images,
            key=key,
        )


def _set_up_laptop(laptop):
    laptop.run(["mount", "-t", "tmpfs", "tmpfs", "/run"])
    for bridge in ("office", "training"):
        laptop.run(["ip", "link", "add", bridge, "type", "bridge"])
        laptop.run(["ip", "link", "set", bridge, "up"])
    laptop.run(["ip", "link", "set", "office", "address", "02:00:0a:58:00:01"])
    laptop.run(["ip", "address", "add", f"{LAPTOP}/24", "dev", "office"])
    (laptop.folder / "hosts").write_text(f"127.0.0.1 localhost\n{LAPTOP} laptop\n")
    laptop.run(["mount", "--bind", laptop.folder / "hosts", "/etc/hosts"])
    serve = [sys.executable, "-m", "http.server", "-b", LAPTOP, "-d", mirror.build(), "8000"]
    laptop.spawn("mirror", serve)
    key = laptop.folder / "id_ed25519"
    packages.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    laptop.spawn("agent", ["ssh-agent", "-D", "-a", AGENT])
    until(lambda: laptop.succeeds(["ssh-add", key], env={"SSH_AUTH_SOCK": AGENT}), 60, what="ssh-agent")
    return key


def _write_ssh_config(laptop, hosts):
    known, config = laptop.folder / "known_hosts", laptop.folder / "ssh_config"
    known.write_text("".join(f"{host.address} {host.host_key}\n" for host in hosts.values()))
    aliases = "".join(f"Host {name}\n  HostName {host.address}\n" for name, host in hosts.items())
    config.write_text(f'{aliases}Host *\n  User {USER}\n  UserKnownHostsFile "{known}"\n')
    return config


def _settings(hosts, docker):
    target = {
        "kind": "hosts",
        "runtime": "docker" if docker else "process",
        "defaults": {"user": USER},
        "hosts": {name: {"address": host.address, "hostKey": host.host_key} for name, host in hosts.items()},
        "packages": {
            "apt": [f"deb [trusted=yes] {MIRROR}/debian ./"],
            "pipIndex": f"{MIRROR}/pypi",
            "nvidia": f"{MIRROR}/nvidia",
        },
    }
    settings = {"trainup:target": target, "trainup:volumes": {"data": {"mount": "/data"}}}
    if docker:
        target["docker"] = {"insecureRegistries": [REGISTRY]}
        settings["trainup:mirrors"] = {"docker.io": REGISTRY}
    else:
        target["defaults"]["python"] = str(packages.torch_env() / "bin/python")
    return settings


def docker_seed():
    """Docker's storage with torch's layers unpacked. Hosts link to it, which makes pulls short."""
    layers = [registry.busybox_layer(), registry.torch_layer()]

    def unpack(folder):
        with Sandbox("seed") as box:
            # dockerd and containerd write to all of these, which here are still this machine's own.
            for scratch in ("/run", "/etc/docker", "/opt"):
                box.run(["mount", "-t", "tmpfs", "tmpfs", scratch])
            for setting in MACHINE_WIDE:
                box.run(["mount", "-o", "bind,ro", setting, setting])
            Registry(box, "127.0.0.1:5000").add("seed:layers", layers)
            quiet = ["--bridge=none", "--iptables=false", "--ip-forward=false"]
            box.spawn("dockerd", ["dockerd", "--data-root", folder, "-s", "overlay2", *quiet])
            until(lambda: box.succeeds(["/usr/bin/docker", "info"]), 60, what="Docker")
            box.run(["/usr/bin/docker", "pull", "127.0.0.1:5000/seed:layers"], timeout=900)
        shutil.rmtree(folder / "tmp")

    return cached("hosts/docker-seed", unpack, " ".join(each.digest for each in layers))
