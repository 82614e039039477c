"""Pulling files and reading series from a real folder: as on a machine, and by BusyBox as on a cluster."""

import os
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from trainup.node.launch.workdir import Workdir
from trainup.node.protocol import Origin
from trainup.node.provision import disk as on_machine
from trainup.results import pulling
from trainup.results.pulling import Pull
from trainup.results.series import Reader
from trainup.runs.snapshot import Snapshot
from trainup.runs.status import RunStatus
from trainup.spec.problems import Refusal
from trainup.targets.backend import LogBatch
from trainup.targets.disks import MachineDisk, Place
from trainup.targets.kubernetes.disk import ClaimDisk

CODE = Snapshot()
CODE.add("cache.txt", False, [b"old"])
CODE.add("run.sh", True, [b"true"])
ODD = os.fsdecode(b"a b\n$(c) '\xff-*.pt")


@dataclass(frozen=True)
class BusyBox:
    def run(self, *command):
        return subprocess.run([shutil.which("busybox"), *command], capture_output=True, check=True, env={}).stdout


@dataclass
class Target:
    folder: object
    disk: object
    log: str = ""
    pieces: list = field(default_factory=list)
    on_read: object = None
    stack = SimpleNamespace(home="demo/dev")

    def __getattr__(self, name):
        return getattr(self.disk, name)

    def read(self, pieces):
        found = self.disk.read(pieces)
        if "/output/" in pieces[0][0]:
            self.pieces += pieces
            self.on_read and self.on_read()
        return found

    def places(self, status):
        return [Place(kind, self, str(self.folder / kind)) for kind in ("output", "cwd", "logs")]

    def code(self, status):
        return CODE.archive

    def whole_logs(self, status, cursor):
        return LogBatch({0: self.log[cursor or 0 :]}, len(self.log))

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)


@pytest.fixture(params=["machine", "claim"])
def target(request, tmp_path):
    if request.param == "claim" and not shutil.which("busybox"):
        pytest.skip("there is no BusyBox")
    machine = MachineDisk(lambda verb, message: getattr(on_machine, verb)(message))
    made = Target(tmp_path / "the target", machine if request.param == "machine" else ClaimDisk(BusyBox()))
    made.write("code.tar.gz", CODE.archive)
    for name in ("output", "cwd"):
        (made.folder / name).mkdir()
    Workdir(str(made.folder / "cwd"), print).put_code(made.folder / "code.tar.gz", "id 1")
    return made


@pytest.fixture
def pull(target, tmp_path, monkeypatch):
    monkeypatch.setattr(pulling, "PIECE", 100)
    monkeypatch.setattr(pulling, "_SETTLES_WITHIN", 0)

    def run(execution=1, state="succeeded"):
        target.pieces.clear()
        (done := Pull(tmp_path / "here", print)).run(target, RunStatus("j", "id", execution, state, origin=Origin()))
        return done

    return run


def files_in(folder):
    found = (each for each in folder.rglob("*") if each.is_file() and not each.name.startswith("."))
    return {str(each.relative_to(folder)): each.read_bytes() for each in found}


def test_a_pull_gets_what_was_written_and_then_only_what_has_changed(target, pull):
    written = {f"output/{ODD}": os.urandom(250), "output/empty": b"", "cwd/out/1.pt": b"1", "cwd/cache.txt": b"new"}
    for name, content in {**written, "cwd/__pycache__/x.pyc": b""}.items():
        target.write(name, content)
    (target.folder / "cwd/out/last.pt").symlink_to(target.folder / "cwd/out/1.pt")
    (target.folder / "cwd/data").symlink_to("/etc")
    os.mkfifo(target.folder / "output/pipe")

    here = pull().folder
    assert files_in(here) == {**written, "cwd/out/last.pt": b"1", "code/cache.txt": b"old", "code/run.sh": b"true"}
    assert os.access(here / "code/run.sh", os.X_OK) and os.readlink(here / "cwd/out/last.pt") == "1.pt"

    target.write("output/empty", b"no longer")
    assert (pull().copied, [path for path, _, _ in target.pieces]) == (1, [str(target.folder / "output/empty")])


def test_a_pull_that_was_cut_short_goes_on_where_it_stopped(target, pull, tmp_path):
    def fail():
        if len(target.pieces) == 3:
            raise KeyboardInterrupt

    target.write("output/big", content := os.urandom(450))
    target.on_read = fail
    with pytest.raises(KeyboardInterrupt):
        pull()
    assert not (tmp_path / "here/output/big").exists()

    target.on_read = None
    assert (pull().folder / "output/big").read_bytes() == content
    assert [offset for _, offset, _ in target.pieces] == [200, 300, 400]


def test_a_checkpoint_that_is_being_written_replaces_no_whole_one(target, pull):
    target.write("output/ckpt", b"whole")
    target.write("output/log", b"one")
    pull(state="running")
    target.write("output/ckpt", b"half of it")
    target.write("output/log", b"one two")
    target.on_read = lambda: [
        target.write("output/ckpt", b"half of it, more"),
        target.write("output/log", b"one two 3"),
    ]

    done = pull(state="running")

    assert files_in(done.folder / "output") == {"ckpt": b"whole", "log": b"one two"}
    assert sorted(done.unfinished) == ["output/ckpt", "output/log"]


def test_a_checkpoint_that_was_cut_short_costs_no_whole_one(target, pull):
    target.write("output/ckpt", b"a whole checkpoint")
    pull(state="running")
    target.write("output/ckpt", b"torn")

    assert files_in(pull(state="running").folder / "output") == {"ckpt": b"a whole checkpoint"}
    assert files_in(pull(state="failed").folder / "output") == {"ckpt": b"torn", "ckpt.kept-1": b"a whole checkpoint"}


def test_nothing_of_the_users_is_replaced(target, pull, tmp_path):
    (tmp_path / "here/output").mkdir(parents=True)
    (tmp_path / "here/output/theirs").write_text("mine")
    target.write("output/theirs", b"1")
    target.write("output/pulled", b"1")
    here = pull().folder
    for name in ("output/pulled", "code/run.sh"):
        (here / name).write_text("mine")
    target.write("output/pulled", b"22")

    assert sorted(pull().edited) == ["code/run.sh", "output/pulled", "output/theirs"]
    assert set(files_in(here / "output").values()) == {b"mine"} and not (here / ".gitignore").exists()
    with pytest.raises(Refusal, match="holds the files of another execution, demo/dev j:1"):
        pull(execution=2)


def test_sizes_and_removal_follow_no_link(target, tmp_path):
    target.write("output/read-only/big", os.urandom(1 << 20))
    target.write("data/set", os.urandom(4 << 20))
    (output := target.folder / "output").joinpath("link").symlink_to(target.folder / "data")

    [(path, size)] = target.sizes([str(output), str(tmp_path / "absent")]).items()
    target.remove([str(output), str(tmp_path / "absent")])

    assert (path, size >> 20, output.exists(), (target.folder / "data/set").exists()) == (str(output), 1, False, True)


def test_series_come_from_lines_event_files_and_samples(target):
    from torch.utils.tensorboard import SummaryWriter

    def write_events(folder, value):
        with SummaryWriter(str(target.folder / folder)) as writer:
            writer.add_scalar("accuracy", value, 5)

    began = time.time()
    write_events("cwd/runs/a", 0.5)
    target.write("logs/gpus-0.jsonl", b'{"at": %f, "gpus": [[80, 900], [null, 7]]}\n{"at' % (began + 3))
    target.write("output/trainer_state.json", b'{"log_history": [{"step": 1, "lr": 0.5}, {"step": 2, "lr": 0.25}]}')
    target.log = (
        "step 1 loss 4\nstep 2 loss 3\nstep 3 loss 2\n[trainup] Node 0 of 1 on a, attempt 2\nstep 2 loss 3.5\nval_lo"
    )
    (reader := Reader(target, RunStatus("j", "id", 1, "running", started_at=began))).update()
    target.log += "ss=1.5\nval_loss=0.5\n"
    reader.update()
    (later := Reader(target, RunStatus("j", "id", 2, "running", started_at=began + 600))).update()

    assert reader.series() == {
        "loss": ("step", [(1, 4), (2, 3.5)]),
        "val_loss": ("count", [(1, 1.5), (2, 0.5)]),
        "accuracy": ("step", [(5, 0.5)]),
        "lr": ("step", [(1, 0.5), (2, 0.25)]),
        "gpu_use/0.0": ("second", [(3, 80)]),
        "gpu_memory/0.0": ("second", [(3, 900)]),
        "gpu_memory/0.1": ("second", [(3, 7)]),
    }
    assert not {"accuracy", "lr"} & later.series().keys()
