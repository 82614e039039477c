"""Each kind of target in its smallest lab, and looks at it that owe nothing to trainup."""

import glob
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.support import Project, TimedOut, kill_all, project_in, until
from tests.support.jobs import made_up_gpus, processes_of

from .. import hosts, kube, swarm
from ..hosts import checks
from ..kube import add_ons, users
from ..scenarios import Lab
from ..swarm.looks import docker, swarm_state

PLACES = ("local", "cpu-hosts", "containers", "swarm", "operator", "trainer")
FOR_EVER = 1_000_000
PASSPHRASE = "only for the lab"
WITNESS = Path(__file__).with_name("witness.py")


@dataclass
class Place:
    kind: str
    """One of PLACES."""
    project: Project
    outputs: Path
    """The folder that holds the outputs of all runs, as this machine sees it."""
    inventory: Callable[[], set]
    """All that is there, but for data."""
    path: Callable[[str], Path] = Path
    """Where a path on the target's volume is on this machine."""
    lab: Lab | None = None
    job_settings: dict = field(default_factory=dict)
    mark: str = field(default_factory=lambda: secrets.token_hex(8))
    """Tells this place's jobs from all others on this machine."""
    versions: Callable[[], set] = set
    """Changes whenever trainup's records, or a cluster's objects, are written to."""

    @property
    def is_cluster(self):
        return self.kind in ("operator", "trainer")

    def witness(self, name, seconds, **settings) -> dict:
        """A job of two nodes."""
        self.project.write("code/witness.py", WITNESS.read_text())
        command = {"command": ["python", "witness.py"], "code": "code", "args": f"{self.mark} {name} {seconds}"}
        return {**command, "nodes": 2, **self.job_settings, **settings}

    def under_torchrun(self, name, seconds, **settings) -> dict:
        job = self.witness(name, seconds, script="code/witness.py", **settings)
        del job["command"]
        return job

    def add_files(self):
        self.project.write("set/one", "a file for the volume")
        volumes = yaml.safe_load(self.project.stack_file().read_text())["config"]["trainup:volumes"]
        self.project.set(volumes={"data": volumes["data"] | {"files": {"set": "set"}}})

    def volume_file(self, name) -> Path:
        return self.outputs.parent / "volumes/data" / name if self.kind == "local" else self.path(f"/data/{name}")

    def add_two_gpus(self):
        """Made up. Of two hosts, each gets one."""
        if self.kind == "local":
            self.project.env |= made_up_gpus(self.project.folder.parent / "gpus", 2, self.project.env)
        elif self.is_cluster:
            add_ons.add_gpus(self.lab, 2)
        else:
            for host in self.lab.hosts.values():
                host.give_gpus(1)
                host.run(["install", "-d", "-m", "1777", "/tmp/trainup-gpu-locks"])  # all stacks share it, so it stays
        self.inventory_with_gpus = self.inventory()

    def starts(self) -> Counter:
        """How often each node of each witness has begun, by "NAME.NODE"."""
        return Counter(note.stem.removeprefix("start.") for note in self.find("start.*"))

    def output_of(self, name) -> Path:
        [note] = self.find(f"start.{name}.0.*")
        return note.parent

    def find(self, pattern) -> list[Path]:
        """Among the outputs. `Path.rglob` fails if a folder goes meanwhile, as that of a run's checks does."""
        found = glob.glob(f"**/{pattern}", root_dir=self.outputs, recursive=True, include_hidden=True)
        return [self.outputs / name for name in found]

    def processes(self) -> dict[int, str]:
        """The living witnesses' names. Every lab's processes, those in containers too, can be seen from here."""
        found = {}
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                words = file.read_bytes().decode(errors="replace").replace("\0-u\0", "\0").split("\0")
                if words[1:3] == ["witness.py", self.mark]:
                    found[int(file.parent.name)] = words[3]
        return found

    def wait_for_start(self, name):
        until(
            lambda: self.starts().keys() >= {f"{name}.0", f"{name}.1"}, 180, what=f"both nodes of {name}", interval=0.5
        )

    def assert_inventory(self, expected):
        """What was deleted may need a moment to go."""
        with suppress(TimedOut):
            until(lambda: self.inventory() == expected, 120, what="the inventory", interval=2)
            return
        found = self.inventory()
        assert found == expected, f"left: {sorted(found - expected)}\ngone: {sorted(expected - found)}"


def fixture(kinds=PLACES, in_ci=("local", "cpu-hosts", "trainer")):
    """`place = places.fixture()` runs a module's tests once for each kind, in one Place with files on its volume."""

    def marks(kind):
        return [pytest.mark.slow] * (kind != "local") + [pytest.mark.extended] * (kind not in in_ci)

    @pytest.fixture(scope="module", params=[pytest.param(kind, marks=marks(kind)) for kind in kinds])
    def place(request, tmp_path_factory):
        with start(request.param, tmp_path_factory.mktemp(request.param)) as started:
            started.add_files()
            yield started

    return place


@contextmanager
def start(kind: str, folder: Path) -> Iterator[Place]:
    opener = _local if kind == "local" else _cluster if kind in ("operator", "trainer") else _machines
    with opener(kind, folder) as place:
        try:
            yield place
        finally:
            place.project.close()
            kill_all(place.processes())


@contextmanager
def _local(kind, folder):
    project = Project(folder / kind, name=kind)
    project.env["PULUMI_CONFIG_PASSPHRASE"] = PASSPHRASE
    project.create(volumes={"data": {}})
    root = project.folder / ".trainup" / kind / "dev"

    def inventory():
        return {*processes_of(project), *map(str, root.glob("runs/*/*/scratch"))}

    yield Place(kind, project, root / "outputs", inventory, versions=partial(_written, root / "runs"))


@contextmanager
def _machines(kind, folder):
    with (swarm if kind == "swarm" else hosts).start(kind, hosts.PLANS[:2]) as lab:
        fix_machine_ids(lab)
        with on_hosts(lab, folder, kind) as place:
            yield place


@contextmanager
def on_hosts(lab, folder, name, mount="/data", **volume) -> Iterator[Place]:
    """A further project in a lab of hosts."""
    target = lab.config["trainup:target"]
    kind = "swarm" if target["kind"] == "swarm" else "containers" if target.get("runtime") == "docker" else "cpu-hosts"

    def inventory():
        return checks.inventories(lab) | (swarm_inventory(lab) if kind == "swarm" else set())

    with project_in(lab, folder, name, passphrase=PASSPHRASE, volumes={"data": {"mount": mount, **volume}}) as project:
        yield Place(
            kind,
            project,
            lab.hosts["h1"].path(f"{mount}/outputs/{name}"),
            inventory,
            lab.hosts["h1"].path,
            lab,
            versions=lambda: _written(*(host.path(f"/home/{hosts.USER}/.trainup") for host in lab.hosts.values())),
        )


def _written(*folders):
    return {(path, path.stat().st_mtime_ns) for folder in folders for path in folder.rglob("*")}


def fix_machine_ids(lab):
    """So that a stored stack knows its hosts again in another lab."""
    for host in lab.hosts.values():
        host.write("/etc/machine-id", f"{host.plan.number:032}\n")


def swarm_inventory(lab) -> set[str]:
    """Of the hosts that are on, and have Docker from the start."""
    found = set()
    for name, host in lab.hosts.items():
        if host.pid and not host.plan.bare:
            found.add(f"{name} is {swarm_state(host)} in a swarm")
            found |= {f"{name} has the network {each}" for each in docker(host, "network", "ls", "--format={{.Name}}")}
    return found


@contextmanager
def _cluster(kind, folder):
    with kube.start(kind) as lab, project_in(lab, folder, kind, passphrase=PASSPHRASE) as project:
        # On a busy machine a kubelet can take minutes to mount a pod's files.
        project.set(target=lab.config["trainup:target"] | {"pendingTimeout": "10m"})

        def inventory():
            found = users.inventory(lab.node)
            claims = [(namespace, name) for what, namespace, name in found if what == "PersistentVolumeClaim"]
            return found - users.data_of(*claims[0]) if claims else found

        def versions():
            """Events tell of pods that have come and gone."""
            listed = lab.node.get("configmaps,persistentvolumeclaims,events", "--all-namespaces")
            about = (each["metadata"] for each in listed["items"])
            return {(each["name"], each["resourceVersion"]) for each in about if "trainup" in str(each)}

        yield Place(
            kind,
            project,
            users.on_volume(lab, "/data"),
            inventory,
            partial(users.on_volume, lab),
            lab,
            {"image": lab.image},
            versions=versions,
        )
