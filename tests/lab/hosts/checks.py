"""What several tests set up and look for."""

import gzip
import importlib.util
import json
import shutil
import struct
from pathlib import Path

import numpy

from tests.support import CHECKOUT, Project, until

from .. import packages
from ..cache import SHARED
from . import inventory

FOR_EVER = "/never"


def hosts_project(lab, folder: Path, stack="lab", passphrase="only for the lab") -> Project:
    """With the payloads and the probe. Its jobs are in the stack file, where they can hold secrets."""
    env = lab.environment() | {
        "PULUMI_BACKEND_URL": f"file://{folder}/state",
        "PULUMI_CONFIG_PASSPHRASE": passphrase,
        "XDG_DATA_HOME": str(folder.with_name("data-home")),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    (folder / "state").mkdir(parents=True)
    project = Project(folder, env, name="trainup", stack=stack)
    project.verbose = True
    project.create_in(lab).set(jobs={})
    project.add_payloads()
    shutil.copytree(Path(__file__).with_name("jobs"), folder / "jobs")
    return project


def probe(*args, **settings) -> dict:
    """A job that imports no torch, and so starts quickly. With an argument, it lives until that file exists."""
    return {"command": ["python", "probe.py"], "code": "jobs", "args": list(args), "wait": "started", **settings}


def seen(host, output, count) -> list[dict]:
    """What the probe's ranks have noted, once there are that many notes."""

    def notes():
        found = sorted(host.path(output).glob("rank-*.json"))
        return found if len(found) >= count else None

    return [json.loads(note.read_text()) for note in until(notes, 180, what=f"{count} ranks in {output}")]


def waits_for(project, job, text):
    until(lambda: text in (project.status(job)["waitsFor"] or ""), 60, what=text, interval=0.5)


def pids(host, pattern) -> list[str]:
    rows = (row.split(None, 1) for row in host.run(["ps", "-ewwo", "pid=,args="]).splitlines())
    return [pid for pid, arguments in rows if pattern in arguments]


def inventories(lab) -> set[str]:
    """Of the hosts that are on."""
    return {line for host in lab.hosts.values() if host.pid for line in inventory.take(host)}


def write_mnist(folder: Path) -> None:
    """MNIST's test split where a copy lies beside the checkout; else scikit-learn's digits, in MNIST's format."""
    folder.mkdir(parents=True)
    if real := list(SHARED.glob("data/mnist/t10k-*")):
        for file in real:
            shutil.copyfile(file, folder / file.name)
        return
    table = Path(importlib.util.find_spec("sklearn").origin).parent / "datasets/data/digits.csv.gz"
    rows = numpy.tile(numpy.loadtxt(table, delimiter=","), (2, 1))
    images = numpy.pad(numpy.kron(rows[:, :-1].reshape(-1, 8, 8) * 15, numpy.ones((3, 3))), ((0, 0), (2, 2), (2, 2)))
    for name, values in ("images-idx3", images), ("labels-idx1", rows[:, -1]):
        header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
        (folder / f"t10k-{name}-ubyte.gz").write_bytes(gzip.compress(header + values.astype("uint8").tobytes()))


def add_mnist(project, steps=100, **settings) -> None:
    write_mnist(project.folder / "data/mnist")
    project.volumes["data"]["files"] = {"mnist": "./data/mnist"}
    project.jobs["mnist"] = {
        "script": "payloads/classifier.py",
        "args": f"--data ${{volumes.data}}/mnist --max-steps {steps} --epochs 100 --checkpoint-every 20",
        "nodes": 3,
        "wait": "finished",
        **settings,
    }


def assert_nowhere(project, *secrets, but=None) -> None:
    """Not in the project, its state or what Pulumi said, nor in any process list or in a host's logs and records."""
    texts, ours = {"output": project.transcript}, [*project.folder.rglob("*"), *project.store.rglob("*")]
    texts |= {str(file): file.read_text(errors="replace") for file in ours if file.is_file()}
    hosts = [host for host in project.lab.hosts.values() if host.pid]
    for machine in (project.lab.sandbox, *hosts):
        texts[f"processes of {machine.name}"] = machine.run(["ps", "-ewwo", "args"])
    for host in hosts:
        if host.plan.systemd:
            texts[f"journal of {host.name}"] = host.run(["journalctl", "--merge", "--output=json", "--all"])
        for top in ("/home", "/tmp", "/dev/shm", "/var/lib/trainup", "/var/log/samba", "/var/lib/docker/containers"):
            files = (file for file in host.path(top).rglob("*") if not file.is_symlink() and file.is_file())
            texts |= {str(file): file.read_text(errors="replace") for file in files if file.name != but}
    spellings = {each for secret in secrets for each in (secret, json.dumps(secret)[1:-1])}
    spellings |= {json.dumps(each)[1:-1] for each in spellings}
    assert [place for place, text in texts.items() if any(each in text for each in spellings)] == []


def kill(host, pids) -> None:
    for pid in pids:
        host.succeeds(["kill", "-KILL", pid])


def use_processes(project) -> None:
    """In a lab whose settings are for containers."""
    del project.target["docker"], project.config["trainup:mirrors"]
    project.target["runtime"] = "process"
    project.target["defaults"]["python"] = str(packages.torch_env() / "bin/python")


def use_a_later_release(project) -> None:
    """A copy of trainup whose program for the hosts differs."""
    shutil.copytree(CHECKOUT / "components", project.folder / "later/trainup")
    project.write("later/trainup/node/provision/novelty.py", "")
    project.env["PYTHONPATH"] = str(project.folder / "later")
